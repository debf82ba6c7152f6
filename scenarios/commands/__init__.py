"""What each command does. Each imports the slow libraries (Matplotlib, pandas, pydantic) only if it needs them."""

import sys
from typing import Any

from numba.core import event

from .demo import demo_command
from .estimate import estimate_command
from .simulate import simulate_command
from .sweep import plot_command, sweep_command

__all__ = ["demo_command", "estimate_command", "plot_command", "simulate_command", "sweep_command"]


class CompileNotice(event.Listener):
    """Says once why a first run is slow. Loading kernels from the cache raises no such event."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said:
            print("Compiling numerical kernels. This takes some seconds, and only the first time.", file=sys.stderr)
        self.said = True

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", CompileNotice())
