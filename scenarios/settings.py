"""The base of everything that users configure, with mistakes reported in one line."""

import re
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fresnelops.solvers.channel.validation import did_you_mean


class Settings(BaseModel):
    """A frozen set of checked values. A mistyped key or value raises a `ValueError` that offers the nearest one."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    noun: ClassVar[str] = "setting"

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ValueError(self._explain(error)) from None

    def but(self, **changes: Any) -> Self:
        """A checked copy with some values changed."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        # A mistyped key also makes the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        name, value, context = next(iter(first["loc"]), None), first["input"], first.get("ctx", {})
        match first["type"]:
            case "value_error":
                return str(context["error"])
            case "extra_forbidden":
                return f"there is no {cls.noun} {name!r}; {did_you_mean(name, cls.model_fields)}"
            case "missing" if len(first["loc"]) == 1:
                return f"the {cls.noun} {name!r} is missing"
            case "literal_error":
                choices = re.findall(r"'(.*?)'", context["expected"])
                return f"{name} cannot be {value!r}; {did_you_mean(value, choices)} Choose from {', '.join(choices)}"
        return f"{name} cannot be {value!r}: {first['msg'].replace('Input', 'it')}"
