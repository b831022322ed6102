"""What simtake relies on in a session's JSON documents. They may hold anything else besides."""

from typing import Any

import numpy as np

from simtake.core.checks import is_storable
from simtake.core.forms import COUNT, FINITE, POSITIVE, TEXT, Plain, fault_in, one_of

MEMBER = Plain(
    "a name in an HDF5 file",
    lambda name: TEXT.fits(name) and not {"", ".", ".."}.intersection(name.strip("/").split("/")),
)
LABELS = Plain(
    "an object of texts, numbers and lists of either",
    lambda labels: (
        isinstance(labels, dict) and all(key and is_storable(key) and _is_label(each) for key, each in labels.items())
    ),
)

_EPISODE_FACTS = {"model?": TEXT, "source?": TEXT, "timestep?": POSITIVE, "[versions]": {}}

_TRACK = {
    "type": TEXT,
    "group": MEMBER,
    "prim_path?": TEXT,
    "link_paths?": [TEXT],
    "joint_names?": [TEXT],
    "joint_paths?": [TEXT.or_null()],
    "joint_kinds?": [TEXT.or_null()],
    "attribute_name?": TEXT,
    "usd_type?": TEXT,
}
_FACTS = _EPISODE_FACTS | {
    "[fps]": POSITIVE,
    "[meters_per_unit]": POSITIVE,
    "up_axis?": one_of("Y", "Z"),
    "[assets]": {"*": TEXT},
    "[views]": {"*": {"*": (one_of("positions", "orientations"), COUNT, COUNT.or_null(), LABELS)}},
    "[baked]": COUNT,
    "continues?": {"episodes": COUNT, "facts": _EPISODE_FACTS},
    "[steps]": {"version": FINITE},
}


def fault_in_manifest(tracks: Any, facts: Any) -> str | None:
    """The first thing in a session's tracks, or in what simtake adds to them, that could not be read."""
    if fault := fault_in(tracks, [_TRACK], "tracks") or fault_in(facts, _FACTS, "facts"):
        return fault
    for place, entry in enumerate(tracks):
        if entry["type"] in ("rigid_body", "xform", "camera") and entry.get("prim_path") is None:
            return f"tracks[{place}] has no 'prim_path'"
    if "meters_per_unit" in facts and facts.get("up_axis") is None:
        return "facts has no 'up_axis'"
    return None


def _is_label(value: Any) -> bool:
    if isinstance(value, str):  # Nearly all are, and there may be thousands.
        return is_storable(value)
    values = np.array(value, object).ravel().tolist()  # A ragged list leaves lists among them.
    numbers = (isinstance(each, float) or (isinstance(each, int) and abs(each) < 2**63) for each in values)
    return value is None or all(numbers) or all(map(TEXT.fits, values))
