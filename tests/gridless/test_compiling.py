import subprocess
import sys

import pytest

LOADED_LATE = """
import sys
from fresnelops.operators.jit import COMPILED
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import estimate
from fresnelops.solvers.channel.gridless.warm_up import warm_up

def loaded():
    kernels = [each for each in COMPILED if ".gridless." in each.__module__ or ".model." in each.__module__]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

warm_up()
warm = loaded()
for scenario in (
    RisScenario(visible=0.5),
    RisScenario(subcarriers=2, hints=False, direct_path_db=10),
    RisScenario(visibility="gradual", known_noise=True, pilots=200),
    RisScenario(elements=(8, 12), subarrays=(2, 2), range_m=(0.3, 0.6)),
    ArrayScenario(visibility="gradual"),
    ArrayScenario(subcarriers=4, pilot_kind="on-off"),
):
    estimate(scenario.draw().measurement)
print(len(warm) > 10, loaded() - warm)
"""


@pytest.mark.slow
def test_no_kernel_of_gridless_is_first_needed_after_the_warm_up():
    assert subprocess.check_output([sys.executable, "-c", LOADED_LATE], text=True).strip() == "True set()"
