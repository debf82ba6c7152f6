import subprocess
import sys

LOADED_LATE = """
import sys
from numba.core.dispatcher import Dispatcher
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import estimate
from fresnelops.solvers.channel.gridless.warm_up import warm_up

def loaded():
    modules = [module for name, module in sys.modules.items() if ".gridless." in name or ".model." in name]
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)]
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
    for trial in range(2):
        estimate(scenario.draw(trial=trial).measurement)
print(len(warm) > 10, loaded() - warm)
"""


def test_no_kernel_of_gridless_is_first_needed_after_the_warm_up():
    assert subprocess.check_output([sys.executable, "-c", LOADED_LATE], text=True).strip() == "True set()"
