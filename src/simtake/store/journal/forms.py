"""What simtake relies on in the records of a journal that are JSON."""

import math
import re
from typing import Any

from simtake.core.forms import ANYTHING, COUNT, FINITE, FLAG, POSITIVE, TEXT, Plain, fault_in, one_of
from simtake.store.forms import LABELS, MEMBER, fault_in_manifest
from simtake.store.journal.records import Kind
from simtake.store.session import SERIES_KINDS

_MOST_AXES = 30  # NumPy 1 and HDF5 take 32, with the frames and the rows.

_NUMERIC_CODE = re.compile(r"[<>|](b1|[iu][1248]|f[248])")

_TIME = Plain("a number of seconds", lambda time: FINITE.fits(time) or (isinstance(time, float) and math.isnan(time)))
_SHAPE = Plain(
    "the shape of an array",
    lambda shape: (
        isinstance(shape, list)
        and len(shape) <= _MOST_AXES
        and all(map(COUNT.fits, shape))
        and math.prod(filter(None, shape)) < 2**31
    ),
)
_ROWS = Plain("a list of rows", lambda rows: isinstance(rows, list) and all(map(COUNT.fits, rows)))
_FORMS: dict[int, dict[str, Any]] = {
    Kind.SESSION: {
        "header": {
            "[session_id]": TEXT,
            "[created_at]": TEXT,
            "stage?": TEXT,
            "tracks": ANYTHING,
            **{f"[{key}]": {} for key in ("metadata", "sampling", "facts", "conventions")},
            "[attributes]": LABELS,
        },
        "channels": {"*": {"*": {"shape": _SHAPE, "dtype": TEXT, "attrs": LABELS}}},
        "envs?": [COUNT],
        "origins?": [(FINITE, FINITE, FINITE)],
    },
    Kind.SCHEMA: {
        "number": COUNT,
        "kind": one_of(*SERIES_KINDS),
        "name": Plain("a name", lambda name: TEXT.fits(name) and name),
        "dtype": TEXT,
        "shape": _SHAPE,
        "interpolation": one_of("linear", "held"),
        "usd_type": TEXT.or_null(),
    },
    Kind.EVENT: {"time": _TIME, "name": ANYTHING, "data": ANYTHING, "rows": _ROWS.or_null()},
    Kind.BEGIN: {"rows": _ROWS, "time": _TIME, "at": TEXT.or_null(), "metadata": {}},
    Kind.END: {
        "rows": _ROWS,
        "success": [FLAG.or_null()],
        "at?": TEXT,
        "[began]": [TEXT.or_null()],
        "[metadata]": {},
        "discard": ANYTHING,
    },
}


_WORD = Plain("a 64-bit word", lambda word: type(word) is int and 0 <= word < 2**64)
_NUMERIC = Plain("a type of number", lambda code: isinstance(code, str) and _NUMERIC_CODE.fullmatch(code))
STEPS_FACTS = {"timestep": POSITIVE, "steps": {"joints": [COUNT], "followers": [TEXT]}}
"""What a journal of steps has besides, in its facts."""
STEPS_BEGIN = {"channels": [(TEXT, _NUMERIC, _SHAPE)], "edits": [(_WORD, _WORD)]}
"""And at the beginning of each episode."""


def fault_in_record(kind: Kind, document: Any) -> str | None:
    """The first thing in a record that could not be read."""
    if (fault := fault_in(document, _FORMS[kind], kind.name.lower())) or kind != Kind.SESSION:
        return fault
    header, channels = document["header"], document["channels"]
    names = [*channels, *(name for descriptors in channels.values() for name in descriptors)]
    return fault_in(names, [MEMBER], "channels") or fault_in_manifest(header["tracks"], header.get("facts", {}))
