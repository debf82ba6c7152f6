"""Set up .venv beside this file if need be, and run a task in it. It needs nothing but Python 3.11 or later.

python run.py demo         estimate a simulated RIS channel and save a picture
python run.py test         run the tests on two cores
python run.py check        lint, type-check, check the direction of imports and build the manual
python run.py benchmark    run the benchmarks and rewrite the tables of docs/performance.md

Further arguments go to the demo, to pytest or to the benchmark.
"""

import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"demo": "", "test": "[test]", "check": "[dev]", "benchmark": "[benchmark]"}
INCLUDED = {"[dev]": ["[test]"]}


def run(program: str, *arguments: str, folder: Path | None = ROOT, **variables: str) -> None:
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # modules are compiled when first imported, and must then be kept
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=folder, env=os.environ | variables):
        sys.exit(status)


def install(extras: str) -> None:
    """Install the project, unless it was last installed from the same settings and in the same place."""
    stamp, settings = ENVIRONMENT / f"installed{extras}", bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == settings:
        return
    print(f"Installing fresnelops{extras} into {ENVIRONMENT}; this takes a minute, once.", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    options = "--quiet", "--disable-pip-version-check", "--no-compile"
    run("python", "-m", "pip", "install", *options, "--editable", f".{extras}")
    for included in (extras, *INCLUDED.get(extras, ()), ""):
        (ENVIRONMENT / f"installed{included}").write_bytes(settings)


def check() -> None:
    # The checkers do not follow setuptools' mapping of folders to packages, so they are shown it as links.
    links = ROOT / "build" / "typing" / "fresnelops"
    links.mkdir(parents=True, exist_ok=True)
    for name in ("operators", "solvers", "scenarios"):
        (links / name).unlink(missing_ok=True)
        (links / name).symlink_to(Path("..", "..", "..", name), target_is_directory=True)
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("lint-imports", PYTHONPATH=str(links.parent))
    with ThreadPoolExecutor() as background:
        types = background.submit(run, "mypy")
        run("sphinx-build", "--quiet", "--fail-on-warning", "--fresh-env", "docs", "build/html")
        types.result()


def main(task: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("fresnelops needs Python 3.11 or later.")
    if task not in EXTRAS:
        sys.exit(__doc__)
    install(EXTRAS[task])
    if task == "demo":
        run("fresnelops", "demo", *arguments, folder=None)
    elif task == "test":
        run("pytest", "--numprocesses=2", "--dist=worksteal", *arguments)
    elif task == "benchmark":
        run("python", "-m", "benchmarks", *arguments)
    else:
        check()


if __name__ == "__main__":
    main(*sys.argv[1:])
