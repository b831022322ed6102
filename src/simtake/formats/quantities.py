"""What a take measured, as named series that the user can choose among."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from simtake.core.channels import is_picture
from simtake.core.errors import InputError, SimtakeError, suggestion
from simtake.core.lazy import LazyArray
from simtake.core.series import Series
from simtake.core.take import Take

CONTROLS = "ctrl"
"""Names MuJoCo's controls, in a take that has no channel of that name."""
Kind = Literal["joints", "bodies", "channels", "controls"]
_UNITS = {"angular": "rad", "linear": "m", None: "rad_or_m"}
POSE_PARTS = ("x_m", "y_m", "z_m", "qw", "qx", "qy", "qz")


def controls_of(take: Take) -> Series | None:
    """MuJoCo's controls, or None unless the take is of a model with actuators."""
    controls = take.simulation.get(CONTROLS)
    return controls if controls and np.size(controls.values[0]) else None


def control_names(take: Take) -> tuple[str, ...]:
    """For each control, the name of its actuator: empty if that has no name, or several controls.

    There are none unless the take has a stored model that loads in this MuJoCo.
    """
    if not (model := take.provenance.get("model")):
        return ()
    try:
        return _names_in(Path(model), Path(model).stat().st_mtime_ns)
    except OSError:
        return ()


@lru_cache(maxsize=4)
def _names_in(file: Path, modified: int) -> tuple[str, ...]:
    """`modified` is only part of the cache's key."""
    from simtake.physics.compat import control_counts
    from simtake.physics.stored_model import load_compiled  # Only now is MuJoCo worth its time to import.

    try:
        model = load_compiled(file)
    except SimtakeError:
        return ()
    counts = control_counts(model)
    names = (model.actuator(number).name if count == 1 else "" for number, count in enumerate(counts))
    return tuple(name for name, count in zip(names, counts, strict=True) for _ in range(count))


@dataclass(frozen=True)
class Quantity:
    """A joint's value, a body's pose, a channel, or MuJoCo's controls.

    Attributes:
        parts: What the numbers of a sample are, with their units, where that is known.
        path: A body's prim, which is another name for it.
    """

    kind: Kind
    name: str
    series: Series
    parts: tuple[str, ...] = ()
    path: str = ""

    @property
    def key(self) -> str:
        """A name that no other quantity of the take has."""
        return f"{self.kind}/{self.name}"

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of a sample, or None unless all samples are numbers of one shape."""
        values = self.series.values
        return values.shape[1:] if isinstance(values, np.ndarray | LazyArray) and values.dtype.kind in "biuf" else None

    @property
    def is_picture(self) -> bool:
        return self.kind == "channels" and len(self.series) > 0 and is_picture(self.series.values[0])


def short_names(paths: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """The last part of each path, or all of it where that would not tell them apart."""
    ends = [path.rpartition("/")[2] for path in paths]
    counts = Counter([*ends, *reserved])
    return [end if counts[end] == 1 else path for end, path in zip(ends, paths, strict=True)]


def motion_of(take: Take) -> Iterator[Quantity]:
    """The joints, then the bodies."""
    for name, values in take.joints.items():
        prim = take.joint_prims.get(name)
        yield Quantity("joints", name, Series(take.times, values), (_UNITS[prim.kind if prim else None],))
    latest: dict[tuple[int, int], np.ndarray] = {}

    def pose(body: int) -> LazyArray:
        def read(start: int, stop: int) -> np.ndarray:
            if (start, stop) not in latest:  # The bodies are asked for the same frames in turn.
                latest.clear()
                latest[start, stop] = np.concatenate([take.positions[start:stop], take.wxyzs[start:stop]], axis=-1)
            return latest[start, stop][:, body]

        return LazyArray((len(take.times), len(POSE_PARTS)), np.float64, read)

    for body, (name, path) in enumerate(zip(short_names(take.paths), take.paths, strict=True)):
        yield Quantity("bodies", name, Series(take.times, pose(body)), POSE_PARTS, path)


def signals_of(take: Take) -> list[Quantity]:
    """The channels, then the controls."""
    found = [Quantity("channels", name, series, series.parts) for name, series in take.channels.items()]
    if controls := controls_of(take):
        names = control_names(take)
        is_named = all(names) and len(names) == np.size(controls.values[0])
        found.append(Quantity("controls", CONTROLS, controls, names if is_named else ()))
    return found


def choose_quantities(patterns: Sequence[str], quantities: Sequence[Quantity], what: str) -> list[Quantity]:
    """The quantities that the patterns name or match, in the order asked for. `what` is for messages: "channel"."""
    if not patterns:
        raise InputError("channels is empty, so it chooses nothing. Leave it out for the usual ones.")
    found: dict[str, Quantity] = {}
    for pattern in patterns:
        if not (matches := matching(pattern, quantities)):
            known = list(dict.fromkeys(each.name for each in quantities))
            raise InputError(f"The recording has no {what} that matches {pattern!r}. {suggestion(pattern, known)}")
        found |= {each.key: each for each in matches}
    return list(found.values())


def matching(pattern: str, quantities: Sequence[Quantity]) -> list[Quantity]:
    """An exact name wins, since a name may hold brackets. Then a pattern, and last a pattern in any letter case."""
    named = [(each, (each.name, each.key, each.path or each.name)) for each in quantities]
    return (
        [each for each, names in named if pattern in names]
        or [each for each, names in named if any(fnmatchcase(name, pattern) for name in names)]
        or [each for each, names in named if any(fnmatchcase(name.lower(), pattern.lower()) for name in names)]
    )


def unwritable_parts(takes: Sequence[Take]) -> list[str]:
    """For a warning, what the takes hold that is neither motion nor a channel."""
    parts = {"events": any(take.events for take in takes), "USD properties": any(take.properties for take in takes)}
    return [name for name, is_held in parts.items() if is_held]
