"""A plan that does not fit its budget says what would be cheaper."""

import re

from networks import seeded
from running import invoke, run


def test_it_names_the_cheapest_network_that_keeps_the_conv_and_the_pool(tmp_path):
    seeded((8, 8), 10).save(path := tmp_path / "paper")
    text = invoke(f"plan {path} --hardware belenos --credit-budget 20").stdout
    stages, settings = re.search(
        r"--stages ('.*?'), which keeps the conv and the pool .* in (\d+) settings", text
    ).groups()
    assert stages == "'QLoad(1), QConv(2, 2), QPool(2), QDense()'"
    assert run(f"info --size 8 --stages {stages}")["lowerings"]["routed"]["settings"] == int(settings) == 13
    assert "--preset belenos" in text
