"""A plan that does not fit its budget says what would be cheaper, and that is true."""

import re

from networks import seeded
from running import invoke, run


def test_what_it_calls_cheaper_is(tmp_path):
    seeded((8, 8), 10).save(path := tmp_path / "paper")
    assert "cost grows" not in invoke(f"plan {path} --hardware belenos --credit-budget 2000").stdout
    text = invoke(f"plan {path} --hardware belenos --credit-budget 20").stdout
    stage, preset = re.search(r"(\S+) before a conv and a pool .* `train (--preset \S+)` takes one", text).groups()
    own, loaded, phases = (
        run(f"info {model}")["lowerings"]
        for model in (path, f"--size 8 --stages '{stage}, QConv(2, 2), QPool(2), QDense()'", preset)
    )
    assert (own["routed"]["settings"], loaded["routed"]["settings"], phases["folded"]["settings"]) == (1441, 13, 1)
