"""`submit` replaces its own files, and no others."""

from pathlib import Path

import numpy as np
import pytest
from networks import seeded
from running import refused, run


@pytest.mark.parametrize(("source", "figure"), [("bas", "chip.png"), ("unlabelled.npy", "chip.pdf")])
@pytest.mark.pictures
def test_running_again_replaces_its_own_files_unless_a_column_was_added(cloud, source, figure):
    seeded((4, 4), 2, "QLoad(1), QDense(bunching=False)").save("model")
    np.save("unlabelled.npy", np.random.default_rng(0).random((5, 4, 4)))
    line = f"submit model {source} --platform {cloud.platform} --url {cloud.url} --credit-budget 9 --samples 999 --yes"
    for limit in (2, 3):
        run(f"{line} --limit {limit} --out a.csv --figure {figure}")
    rows = Path("a.csv").read_text().splitlines()
    assert len(rows) == 1 + 3
    Path("a.csv").write_text("\n".join(f"{row},mine" for row in rows))
    assert "--force" in refused(f"{line} --limit 3 --out a.csv")
