"""The colour and marker of each method, which depend on that method alone and so are the same in every figure."""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, TypeAlias

from ..figures import COLOURS

Style: TypeAlias = dict[str, Any]

_BLUE, _VERMILION, _GREEN, _PINK, _ORANGE, _SKY, _GREY = COLOURS
# Filled markers, one for each method. Methods that share a colour seldom share a figure.
_BUILT_IN = {
    "gridless": (_BLUE, "o"),
    "ts-jbe": (_VERMILION, "s"),
    "assbl": (_VERMILION, "p"),
    "omp": (_GREEN, "^"),
    "sbl": (_PINK, "D"),
    "two-stage": (_ORANGE, "v"),
    "p-sigw": (_ORANGE, "<"),
    "ts-jbe-no-vr": (_SKY, "P"),
    "p-somp": (_SKY, ">"),
    "ts-jbe-printed": (_GREY, "X"),
    "ls": (_GREY, "x"),
    "lmmse": ("#999933", "d"),
    "nomp": ("#332288", "*"),
    "vbi": ("#44AA99", "+"),
}
# Every other method has a hollow marker and a colour that no built-in method has.
_OWN_COLOURS = ("#B8860B", "#6A3D9A", "#8C510A", "#00695C", "#C51B8A", "#1A237E", "#558B2F", "#C1121F", "#8E0152")
_OWN_MARKERS = "sD^v<o>p"
_REFERENCE_DASHES = {"oracle-ls": "--", "crb": ":", "crb alone": "-."}


def reference_style(dashes: Any) -> Style:
    return {"color": "black", "linestyle": dashes, "marker": ""}


def method_styles(labels: Iterable[str], entries: Mapping[str, Mapping[str, Any]]) -> dict[str, Style]:
    """Line properties for these methods, whose `entries` are those of `sweep.json`.

    A built-in method without options has its own style under any label. The style of any other method follows from a
    hash of its label. Methods of one figure that have the same marker get different dashes, so they differ in grey too.
    """
    styles, used = {}, Counter[tuple[str, bool]]()
    for label in sorted(labels):
        entry = entries.get(label, {})
        name = f"{entry.get('use')}{' alone' * entry.get('alone', False)}"
        if name in _REFERENCE_DASHES:
            styles[label] = reference_style(_REFERENCE_DASHES[name])
            continue
        style = _marked(name if name in _BUILT_IN and not entry.get("options") else label)
        kind = (style["marker"], "markerfacecolor" in style)
        styles[label] = style | {"linestyle": (0, (4, 1.5, *(1, 1.5) * (used[kind] - 1))) if used[kind] else "-"}
        used[kind] += 1
    return styles


def _marked(name: str) -> Style:
    if built_in := _BUILT_IN.get(name.lower()):
        return {"color": built_in[0], "marker": built_in[1]}
    # Python's own hash of text changes from one process to the next.
    rest, colour = divmod(int.from_bytes(sha256(name.encode()).digest()), len(_OWN_COLOURS))
    return {"color": _OWN_COLOURS[colour], "marker": _OWN_MARKERS[rest % len(_OWN_MARKERS)], "markerfacecolor": "white"}
