import subprocess
import sys

LOADED_LATE = """
import sys
from numba.core.dispatcher import Dispatcher
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import estimate
from fresnelops.solvers.channel.gridless.rehearsal import rehearse

def loaded():
    modules = [module for name, module in sys.modules.items() if ".gridless." in name]
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

rehearse()
rehearsed = loaded()
for scenario in (
    RisScenario(visible=0.5),
    RisScenario(subcarriers=2, hints=False),
    RisScenario(elements=(8, 12), subarrays=(2, 2), range_m=(0.3, 0.6)),
    ArrayScenario(visibility="gradual"),
    ArrayScenario(subcarriers=4, pilot_kind="on-off"),
):
    for trial in range(2):
        estimate(scenario.draw(trial=trial).measurement)
print(len(rehearsed) > 10, loaded() - rehearsed)
"""


def test_no_kernel_of_gridless_is_first_needed_after_the_rehearsal():
    assert subprocess.check_output([sys.executable, "-c", LOADED_LATE], text=True).strip() == "True set()"
