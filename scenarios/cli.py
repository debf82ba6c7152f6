"""The command line's arguments and help. `commands` does the work, and is imported only after parsing succeeds."""

import gc
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterable
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NoReturn


class _Parser(ArgumentParser):
    """Reports a mistake in one line, and lists its options so that the nearest one can be suggested."""

    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, **settings)

    def add_argument(self, *names: str, **settings: Any) -> Any:
        self.flags += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **settings)

    def add_assignments(self, flag: str, dest: str, help: str, metavar: str = "NAME=VALUE") -> None:
        self.add_argument(flag, dest=dest, action="extend", nargs=1, default=[], metavar=metavar, help=help)

    def add_method(self) -> None:
        about = "the estimator: gridless (the default), ts-jbe, assbl, omp and so on; or your own, as module:object"
        self.add_argument("--method", dest="method_name", default="gridless", metavar="NAME", help=about)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def _demo(command: _Parser) -> None:
    command.add_method()
    command.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the random channel (default 0)")
    about = "the picture to write (default %(default)s)"
    command.add_argument("--plot", type=Path, default="fresnelops-demo.png", metavar="IMAGE", help=about)


def _estimate(command: _Parser) -> None:
    add = command.add_argument
    add("path", type=Path, metavar="PROBLEM", help="a file with y, ris_phases or combiner, and carrier_hz")
    command.add_method()
    add("--out", type=Path, metavar="RESULT", help="write the result, as .npz or .mat")
    add("--plot", type=Path, metavar="IMAGE", help="write a picture, as .png, .pdf or .svg")
    about = "write the RIS phases and the combiner that maximise the received power, as .npz, .mat or .csv"
    add("--setting", type=Path, metavar="FILE", help=about)
    about = "the phase resolution of %s in bits, or 0 for continuous phases (default: as measured)"
    add("--setting-bits", type=int, metavar="B", help=about % "--setting")
    add("--holdout", dest="check", action="store_true", help="cross-validate: predict pilots that were left out")
    command.add_assignments("--map", "names", "your name for a variable, as in y=Y_rx", metavar="OURS=YOURS")
    command.add_assignments("--set", "values", "a variable's value, as in carrier_hz=28e9, or NAME=FILE:VARIABLE")
    command.add_assignments("--option", "options", "an option of the method, as in solver=vbi")
    add("--batch-axis", type=int, metavar="AXIS", help="the axis of y that stacks trials: 0 is the first, -1 the last")
    jointly = "estimate the stacked trials as users of one site, as one user's antennas or snapshots, or as a track"
    add("--together", dest="relation", choices=("users", "same-user", "track"), help=jointly)
    add("--save-site", type=Path, metavar="SITE", help="with --together users, write the shared hop, as .npz or .mat")
    add("--prior", type=Path, metavar="SITE", help="estimate each trial as a new user of this saved site")
    add("--next-pilots", type=Path, metavar="FILE", help="write the pilots to measure next, as .npz or .mat")
    add("--next-count", type=int, metavar="N", help="the number of --next-pilots (default: as many as were measured)")
    add("--next-bits", type=int, metavar="B", help=about % "--next-pilots")
    about = "refuse a file whose arrays take more memory than this (default 4)"
    add("--max-gigabytes", type=float, default=SUPPRESS, metavar="GB", help=about)


def _simulate(command: _Parser) -> None:
    add = command.add_argument
    add("source", metavar="SCENARIO", help="ris, array, clustered-ris, clustered-array, or a sweep")
    add("--out", type=Path, required=True, metavar="PROBLEM", help="the problem file to write, .npz or .mat")
    add("--seed", type=int, metavar="N", help="the seed of all random draws (default: the sweep's, or 0)")
    add("--trial", type=int, default=0, metavar="N", help="the trial to write, or the first of --trials (default 0)")
    add("--trials", type=int, metavar="N", help="write this many trials, stacked along the first axis")
    command.add_assignments("--set", "values", "a setting, or the point of a sweep, as in snr_db=10")


def _sweep(command: _Parser) -> None:
    add = command.add_argument
    about = "a sweep file; or convergence, snr, pilots, visibility, assbl-snr, clustered, users or speed"
    add("source", metavar="CONFIG", help=about)
    add("--out", dest="folder", type=Path, required=True, metavar="FOLDER", help="the folder to fill, resume or extend")
    add(
        "--jobs",
        type=int,
        default=-1,
        metavar="N",
        help="local workers (default: one for each core); 0 runs in this process",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    add("--trials", type=int, metavar="N", help="the number of trials at each point (default: the sweep file's)")
    add("--retry-failed", action="store_true", help="run the trials that failed again")


def _plot(command: _Parser) -> None:
    command.add_argument("folder", type=Path, metavar="FOLDER", help="a sweep's folder")
    about = "any numeric column of results.csv, such as nmse (the default), rate, position_error or seconds"
    command.add_argument("--metric", default="nmse", metavar="NAME", help=about)
    about = "default, or ieee for a figure that fits one column of a paper"
    command.add_argument("--style", default="default", metavar="NAME", help=about)


# The command `name` calls `commands.name_command` with its arguments.
_COMMANDS = {
    "demo": (_demo, "Simulate a RIS link, estimate it and save a picture."),
    "estimate": (_estimate, "Estimate the channel behind a .npz or .mat file."),
    "simulate": (_simulate, "Write one trial of a scenario or sweep, or a training set, as a problem file."),
    "sweep": (_sweep, "Compare methods over many trials, and plot the results."),
    "plot": (_plot, "Write a sweep's summary, LaTeX table and plots from its results.csv."),
}


def _parse(words: list[str]) -> Namespace:
    about = "Estimate the radio channels of reconfigurable surfaces and extra-large arrays."
    parser = _Parser(prog="fresnelops", description=about)
    parser.add_argument("--version", action="store_true", default=SUPPRESS, help="print the version and exit")
    subparsers, by_name = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND"), {}
    for name, (define, purpose) in _COMMANDS.items():
        by_name[name] = subparsers.add_parser(name, help=purpose, description=purpose)
        define(by_name[name])

    def refuse(culprit: _Parser, kind: str, word: str, choices: Iterable[str]) -> NoReturn:
        from fresnelops.solvers.channel.validation import did_you_mean

        culprit.error(f"there is no {kind} {word!r}; {did_you_mean(word, choices)}")

    words = words or ["--help"]
    if words[0] not in by_name and not words[0].startswith("-"):
        refuse(parser, "command", words[0], by_name)
    chosen = by_name.get(words[0], parser)
    for flag in (word.partition("=")[0] for word in words if word.startswith("--") and word != "--"):
        if flag not in chosen.flags:
            refuse(chosen, "option", flag, chosen.flags)
    return parser.parse_args(words)


def main(words: list[str] | None = None) -> None:
    """Run the command line. A user's mistake ends it with one line and a non-zero status."""
    arguments = vars(_parse(sys.argv[1:] if words is None else words))
    if arguments.get("version"):
        from importlib.metadata import version

        print("fresnelops", version("fresnelops"))
        return
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks a character must not lose a result
    # Imported objects live until exit, so excluding them from garbage collection saves time.
    gc.disable()
    from . import commands

    gc.freeze()
    gc.enable()
    try:
        getattr(commands, f"{arguments.pop('command')}_command")(**arguments)
    except (ValueError, OSError, MemoryError) as error:
        reason = " ".join(str(error).splitlines())
        sys.exit(f"error: {'out of memory. ' * isinstance(error, MemoryError)}{reason}")
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        sys.exit(130)
    finally:
        gc.freeze()  # which spares a last collection at exit
