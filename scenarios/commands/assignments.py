"""The NAME=VALUE arguments of `--set`, `--map` and `--option`."""

import re
from typing import Any


def assignments(given: list[str], *, as_text: bool = False) -> dict[str, Any]:
    """NAME=VALUE arguments. A value is a number, true or false, a list such as 16x16 or 1,-0.8+0.2j, or text."""
    values = {}
    for assignment in given:
        if not (parts := re.fullmatch(r"\s*([^=]+?)\s*=\s*(.+?)\s*", assignment)):
            raise ValueError(f"{assignment!r} is not of the form NAME=VALUE")
        values[parts[1]] = parts[2] if as_text else _parsed(parts[2])
    return values


def _parsed(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        parts = [complex(part) for part in re.split(r"\s*[,x]\s*|\s+", text.strip("[]() "))]
    except ValueError:
        return text.strip("'\"")
    if any(part.imag for part in parts):
        return parts
    numbers = [int(part.real) if part.real.is_integer() and abs(part) < 2**53 else part.real for part in parts]
    return numbers[0] if len(numbers) == 1 else numbers
