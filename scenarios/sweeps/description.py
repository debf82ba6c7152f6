"""What a sweep is: a scenario, the settings that vary, and the methods that are compared."""

import tomllib
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from fresnelops.solvers import METHODS
from fresnelops.solvers.channel.validation import did_you_mean

from ..files.writing import StrPath, require_known_format
from ..lookup import search_also
from ..settings import Settings
from ..simulation.clustered import ClusteredArrayScenario, ClusteredRisScenario
from ..simulation.geometry import DISTANCES, single_distance
from ..simulation.links import ArrayScenario, RisScenario
from ..simulation.pilots import relative_to
from ..simulation.recorded import FileScenario
from ..simulation.scenario import Positive, Scenario
from .columns import check_metrics

SCENARIOS: dict[str, type[Scenario]] = {
    "ris": RisScenario,
    "array": ArrayScenario,
    "clustered-ris": ClusteredRisScenario,
    "clustered-array": ClusteredArrayScenario,
    "file": FileScenario,
}
REFERENCES = ("oracle-ls", "crb")


class Entry(Settings):
    """One method of a sweep.

    Attributes:
        use: A method's name, "oracle-ls" or "crb", `module:object`, or from Python any estimator.
        label: Its name in tables and plots.
        options: Its settings.
        alone: Where a trial has several measurements, whether "gridless" or "crb" takes them one at a time, as all
            other methods do.
    """

    _noun = "key of a method named"

    use: Any
    label: str = ""
    options: dict[str, Any] = {}  # noqa: RUF012
    alone: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*METHODS, *REFERENCES]
        if not callable(self.use) and not (isinstance(self.use, str) and (":" in self.use or self.use in names)):
            raise ValueError(
                f"no method is named {self.use!r}; {did_you_mean(self.use, names)} Choose from {', '.join(names)}, "
                "or give your own as module:object"
            )
        if self.use in REFERENCES and self.options:
            raise ValueError(f"{self.use} takes no options; leave them out")
        if not self.name.isprintable() or not self.name:
            raise ValueError(f"the label {self.label!r} is blank or has a control character; keep it to one line")
        return self

    @property
    def name(self) -> str:
        """The label, or else what the method is called."""
        own = self.use if isinstance(self.use, str) else getattr(self.use, "__name__", type(self.use).__name__)
        return (self.label or own + " alone" * self.alone).strip()

    @property
    def together(self) -> bool:
        """Whether it estimates the measurements of a trial jointly."""
        return self.use in ("gridless", "crb") and not self.alone


class Sweep(Settings):
    """Every method on every trial of every point, where the points are all combinations of the varied values.

    Attributes:
        scenario: "ris", "array", "clustered-ris", "clustered-array" or "file"; or from Python any `Scenario`.
        methods: Names, tables with `use`, `label` and `options`, or from Python any estimators.
        settings: The scenario's settings that differ from its defaults.
        vary: The values of each setting that varies.
        metrics: Further columns: "rate", "position_error", or a function f(trial, result) -> float, given as
            `module:function` or from Python as itself.
        convergence: Whether to record the NMSE after each iteration.
        time_limit_s: The longest that one method, or one metric, may take on one trial before it counts as failed.
        folder: Where relative paths start, and where modules are looked for; a sweep file's own folder.
    """

    _noun = "key of a sweep named"

    scenario: Any = "ris"
    methods: Annotated[list[Entry], Field(min_length=1)]
    trials: PositiveInt = 100
    seed: NonNegativeInt = 0
    settings: dict[str, Any] = {}  # noqa: RUF012
    vary: dict[str, Any] = {}  # noqa: RUF012
    metrics: list[Any] = []  # noqa: RUF012
    convergence: bool = False
    time_limit_s: Positive | None = None
    title: str = ""
    format_version: PositiveInt = 1
    folder: Path = Field(default_factory=Path.cwd)

    @field_validator("methods", mode="before")
    @classmethod
    def _as_entries(cls, methods: Any) -> Any:
        if not isinstance(methods, list | tuple):
            return methods
        return [entry if isinstance(entry, Entry | dict) else {"use": entry} for entry in methods]

    @field_validator("vary")
    @classmethod
    def _as_lists(cls, vary: dict[str, Any]) -> dict[str, list[Any]]:
        for name, values in vary.items():
            if isinstance(values, str | dict) or not hasattr(values, "__len__") or not len(values):
                raise ValueError(f"{name} under [vary] is {values!r}; give a list of values, or move it to [settings]")
            if any(map(callable, values)):
                raise ValueError(f"{name} under [vary] holds a function; give its name as text, as in module:function")
        lists = {name: values.tolist() if hasattr(values, "tolist") else list(values) for name, values in vary.items()}
        return lists | {name: list(map(single_distance, lists[name])) for name in DISTANCES if name in lists}

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_known_format(self.format_version, "this sweep")
        if not isinstance(self.scenario, Scenario) and str(self.scenario) not in SCENARIOS:
            raise ValueError(f"no scenario is named {self.scenario!r}; {did_you_mean(self.scenario, SCENARIOS)}")
        for name in (self.settings.keys() | self.vary.keys()) & type(self).model_fields.keys():
            raise ValueError(
                f"{name} is not a setting of the scenario; move it to the top, above [settings] and [vary]"
            )
        for name in self.settings.keys() & self.vary.keys():
            raise ValueError(f"{name} is under both [settings] and [vary]; keep one")
        names = [entry.name for entry in self.methods]
        for name in {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two methods are called {name!r}; give one of them a label")
        check_metrics(self.metrics, self.vary)
        for point in self.points():
            if self.scenario_at(point).relation:
                self._check_for_groups()
        for name, values in self.vary.items():
            if any(value in values[:index] for index, value in enumerate(values)):
                raise ValueError(f"{name} under [vary] has a value twice; give each once")
        return self

    def _check_for_groups(self) -> None:
        for entry in self.methods:
            if entry.together and entry.options:
                raise ValueError(f"{entry.name} takes no options on several measurements together; add alone = true")
        if self.convergence:
            raise ValueError("convergence is recorded for one measurement a trial, not for several; leave it out")

    @classmethod
    def _unknown(cls, name: str) -> str:
        if any(name in scenario.model_fields for scenario in SCENARIOS.values()):
            return f"{name} is a setting of the scenario; put it under [settings] or [vary]"
        return super()._unknown(name)

    def points(self) -> list[dict[str, Any]]:
        """Every combination of the varied values."""
        return [dict(zip(self.vary, values, strict=True)) for values in product(*self.vary.values())]

    def scenario_at(self, point: dict[str, Any]) -> Scenario:
        """The scenario with the sweep's settings, and these on top."""
        values = self.settings | point
        if isinstance(values.get("path"), str | Path):
            values["path"] = self.folder / Path(values["path"]).expanduser()
        if "pilots_from" in values:
            values["pilots_from"] = relative_to(self.folder, values["pilots_from"])
            search_also((self.folder, Path.cwd()))
        if isinstance(self.scenario, Scenario):
            return self.scenario.but(**values)
        return SCENARIOS[self.scenario](**values)


def shipped_sweeps() -> dict[str, Path]:
    """The sweep files that come with the package, by name."""
    return {path.stem: path for path in sorted(Path(str(files(__package__) / "shipped")).glob("*.toml"))}


def load_sweep(source: StrPath) -> Sweep:
    """The sweep in a TOML file, or the shipped one of this name."""
    path, shipped = Path(source), shipped_sweeps()
    if not path.is_file() and str(source) not in shipped:
        neighbours = [str(other) for other in path.parent.glob("*.toml")]
        raise ValueError(
            f"{source} is neither a file nor a shipped sweep ({', '.join(shipped)}); "
            f"{did_you_mean(source, [*shipped, *neighbours])}"
        )
    path = path if path.is_file() else shipped[str(source)]
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
        keys["folder"] = path.absolute().parent / str(keys.get("folder", ""))
        return Sweep(**keys)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; a sweep file is TOML, saved with the encoding UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}; quote text, and write paths with /") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
