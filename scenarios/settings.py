"""The base of everything that users configure, with mistakes reported in one line."""

import re
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, SchemaError

from fresnelops.solvers.channel.validation import did_you_mean


class Settings(BaseModel):
    """A frozen set of checked values. A mistyped key or value raises a `ValueError` that offers the nearest one."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    _noun: ClassVar[str] = "setting"

    def __init__(self, /, **values: Any) -> None:
        for name in values.keys() - type(self).model_fields.keys():
            raise ValueError(self._unknown(name))
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(_explain(str(next(iter(first["loc"]), "")), first)) from None

    def but(self, **changes: Any) -> Self:
        """A checked copy with some values changed."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    @classmethod
    def _unknown(cls, name: str) -> str:
        return f"there is no {cls._noun} {name!r}; {did_you_mean(name, cls.model_fields)}"


def checked_value(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type `annotation`, or a one-line `ValueError`."""
    try:
        adapter: Any = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        return adapter.validate_python([value])[0]  # in a list, since a bare dataclass takes no config
    except ValidationError as error:
        raise ValueError(_explain(name, error.errors()[0])) from None
    except SchemaError:  # a protocol, which no plain value meets
        raise ValueError(f"{name} cannot be {value!r}: it takes an object, or a table of its options") from None


def _explain(name: str, error: ErrorDetails) -> str:
    value, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return f"{name} is missing" if len(error["loc"]) == 1 else f"{name} cannot be {value!r}: it is too short"
        case "literal_error" if choices := re.findall(r"'(.*?)'", context["expected"]):
            return f"{name} cannot be {value!r}; {did_you_mean(value, choices)} Choose from {', '.join(choices)}"
    return f"{name} cannot be {value!r}: {error['msg'].replace('Input', 'it')}"
