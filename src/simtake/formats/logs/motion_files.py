"""Motion files in NumPy's formats, as humanoid trackers, retargeting tools and Isaac Lab's AMP write them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from simtake.core.errors import InputError, count, listing
from simtake.core.files import existing
from simtake.core.lazy import Array, LazyArray, LazyList, lazy_poses
from simtake.core.series import Series
from simtake.core.take import Recording
from simtake.formats.logs import clocks
from simtake.formats.logs.array_files import stored_arrays
from simtake.formats.logs.body_fit import NEAR, Fit, best_fit, rigid_order
from simtake.formats.logs.joint_log import ROOT, JointLog
from simtake.formats.logs.root_poses import WXYZ_PLACES, are_unit, pose_starts
from simtake.formats.logs.source import LogSource
from simtake.formats.registry import ReadRequest
from simtake.geometry.transforms import Poses

_JOINTS = ("joint_pos", "dof_pos", "dof_positions", "joint_positions", "joint_angles", "qpos", "q", "dof", "joints")
_JOINT_NAMES = ("joint_names", "dof_names")
_BODY_POSITIONS = ("body_pos_w", "body_positions", "xpos")
_BODY_ROTATIONS = ("body_quat_w", "body_rotations", "xquat")
_RATES = ("fps", "frame_rate", "framerate", "frequency", "rate")
_MUJOCO_KEYS = ("qpos", "xquat")
"""Names that are MuJoCo's own, and so have its order of quaternions."""
_POSITION = re.compile(r"(.+)_(pos|positions?|trans|trans_offset)(_w)?")
_ROTATION = r"_((rot|quat|rotations?|orientations?|ori)(_w)?(_wxyz|_xyzw)?|wxyz|xyzw)"
_CHECKED_FRAMES = 32
_NOTICEABLE = 1e-3
_NO_PICKLES = "stored as a pickle, which is never loaded since it can run code"


def read_motion(request: ReadRequest, *, time_unit: str | None = None, **options: Any) -> Recording:
    """A `.npz` or `.npy` file as one take."""
    source = LogSource(request, **options)
    existing(request.given)
    return source.recording("NumPy", [_Motion(source, time_unit).log()])


class _Track(NamedTuple):
    """Where a file has the pose of one body: in (T, ...) arrays, at these indices of their rows.

    Attributes:
        key: The name of the array of quaternions.
        what: Its quaternion, for a message.
    """

    name: str
    positions: Array
    position: int | slice
    quaternions: Array
    quaternion: int | slice
    key: str
    what: str


class _Motion:
    """Takes the arrays that it knows out of a file's. Those that are left become channels and metadata."""

    def __init__(self, source: LogSource, time_unit: str | None) -> None:
        self._source, self._given, self._time_unit = source, source.request.given, time_unit
        self._left = stored_arrays(source.request.path, self._given)
        self._warnings: list[str] = []
        self._frames: int | None = None
        tables = [key for key, each in self._left.items() if each is not None and each.ndim > 1]
        only = [key for key in tables or self._left if key not in _BODY_POSITIONS and len(tables or self._left) == 1]
        self._key, self._values = self._pop([*_JOINTS, *only], "frames, joints", None)
        _, self._positions = self._pop(_BODY_POSITIONS, "frames, bodies, 3", None, 3)
        if not self._frames:
            found = listing(
                (f"{key} {'(a pickle)' if each is None else each.shape}" for key, each in self._left.items()), 20
            )
            raise InputError(
                f"{self._given} has no frames of joints ({listing(_JOINTS, 3)}) or of body positions "
                f"({listing(_BODY_POSITIONS, 2)}). Its other arrays are: {found}."
            )

    def _pop(self, keys: Sequence[str], axes: str, *sizes: int | None) -> tuple[str, LazyArray | None]:
        """The first of these arrays that the file has, which must be numbers with a row for each frame."""
        if (key := next((each for each in keys if each in self._left), None)) is None:
            return "", None
        array = self._plain(key)
        wanted = (self._frames, *sizes)
        is_shaped = array.ndim == len(wanted) and all(a in (None, b) for a, b in zip(wanted, array.shape, strict=True))
        if array.dtype.kind not in "iuf" or not is_shaped or 0 in array.shape[1:]:
            frames = "" if self._frames is None else f" with {count(self._frames, 'frame')}"
            raise InputError(
                f"{self._where(key)} must be numbers of shape ({axes}){frames}, but is {array.dtype} of {array.shape}."
            )
        self._frames = len(array)
        return key, array

    def _plain(self, key: str) -> LazyArray:
        if (array := self._left.pop(key)) is None:
            raise InputError(
                f"{self._where(key)} is {_NO_PICKLES}. Save plain arrays of numbers or text with numpy.savez."
            )
        return array

    def _where(self, key: str) -> str:
        return f"{key!r} in {self._given}" if key else f"The array in {self._given}"

    def _names(self, keys: Sequence[str]) -> list[str] | None:
        if (key := next((each for each in keys if each in self._left), None)) is None:
            return None
        if (array := self._plain(key)).dtype.kind not in "SU" or array.ndim != 1:
            raise InputError(f"{self._where(key)} must be a list of names, but is {array.dtype} of {array.shape}.")
        names = [_text(each) for each in array[:].tolist()]
        if len(set(names)) < len(names):
            raise InputError(f"{self._where(key)} has {max(names, key=names.count)!r} more than once.")
        return names

    def log(self) -> JointLog:
        source, frames = self._source, self._frames or 0
        times, first = self._times(frames)
        names = self._names(_JOINT_NAMES)
        log, tracks = self._joints(JointLog(times=times), names, first)
        tracks += self._paired_tracks()
        order = None
        if self._positions is not None:
            log, tracks, order = self._with_bodies(log, tracks, bool(names) or source.joints is not None)
        orders = [_order_in(each.key) or order or source.stated_order(each.what) for each in tracks]
        if order and source.quaternion_order not in (None, order):
            self._warnings.append(
                f"The body positions show that the quaternions are {order}, so they are read as that."
            )
        channels, metadata = self._rest(times)
        fields = {"warnings": self._warnings, "metadata": metadata}
        return replace(_posed(log, tracks, orders), channels=channels, fields=fields)

    def _times(self, frames: int) -> tuple[np.ndarray, int]:
        """The clock, and how many of the joints' columns it takes up."""
        source, named = self._source, [key for key in self._left if clocks.is_clock(key)]
        key, clock = self._pop([key for key in named if getattr(self._left[key], "shape", ()) == (frames,)], "frames")
        rate_key = next((each for each in (*_RATES, "dt") if each in self._left), None)
        rate = self._plain(rate_key) if rate_key else None
        first = int(clock is None and self._time_unit is not None and self._values is not None)
        readings = self._values[:, 0] if self._values is not None and first else clock
        if source.control_rate is not None or (readings is None and rate is None):
            return source.times(frames, None), first
        if readings is not None:
            seconds = clocks.seconds(np.asarray(readings, float), key or "column 1", self._time_unit, self._given)
            return source.times(frames, seconds), first
        assert rate is not None
        if rate.dtype.kind not in "iuf" or rate.size != 1 or not 0 < (number := rate[:].item()) < np.inf:
            raise InputError(
                f"{self._where(str(rate_key))} is not one positive number. Give control_rate= (--control-rate) instead."
            )
        return source.times(frames, 1 / number if rate_key == "dt" else number), first

    def _joints(self, log: JointLog, names: list[str] | None, first: int) -> tuple[JointLog, list[_Track]]:
        """The log with its columns of joints, and the poses that stand among those."""
        if (stored := self._values) is None:
            return log, []
        # Poses and joints want the same rows in turn.
        table = LazyArray(stored.shape, stored.dtype, lru_cache(maxsize=1)(lambda start, stop: stored[start:stop]))
        places, tracks = np.arange(first, table.shape[1]), []
        if not names or len(names) != len(places):
            for name, start in pose_starts(self._source, _columns(table, places)).items():
                at = first + start
                what = f"columns {at + 4} to {at + 7}" + f" of {self._key!r}" * bool(self._key)
                tracks.append(_Track(name, table, slice(at, at + 3), table, slice(at + 3, at + 7), self._key, what))
                places = places[(places < at) | (places >= at + 7)]
        if names and len(names) == len(places) + 1 and tracks:
            names = names[1:]  # That of the free joint.
        if names and len(names) != len(places):
            raise InputError(
                f"{self._given} has {count(len(names), 'name')} of joints for {count(len(places), 'column')}."
            )
        are_joints = self._key in _JOINTS or bool(names or tracks)
        columns = names or list(map(str, range(len(places))))
        return replace(log, columns=columns, values=_columns(table, places), are_joints=are_joints), tracks

    def _paired_tracks(self) -> list[_Track]:
        """Bodies with two arrays of their own, such as `root_pos` and `root_rot`."""
        tracks, shapes = (
            [],
            {key: each.shape for key, each in self._left.items() if each is not None and each.dtype.kind in "iuf"},
        )
        for key, shape in shapes.items():
            if shape == (self._frames, 3) and (match := _POSITION.fullmatch(key)):
                others = [each for each in shapes if re.fullmatch(re.escape(match[1]) + _ROTATION, each)]
                if other := next(
                    (each for each in others if shapes[each] == (self._frames, 4) and each in self._left), None
                ):
                    name, whole = ROOT if match[1] in ("root", "base") else match[1], slice(None)
                    tracks.append(_Track(name, self._plain(key), whole, self._plain(other), whole, other, repr(other)))
        return tracks

    def _with_bodies(
        self, log: JointLog, tracks: list[_Track], is_ordered: bool
    ) -> tuple[JointLog, list[_Track], str | None]:
        """Adds the file's bodies, and what their positions settle: the joints' order, and that of the quaternions."""
        assert self._positions is not None
        source, positions, total = self._source, self._positions, self._positions.shape[1]
        key, quaternions = self._pop(_BODY_ROTATIONS, f"frames, {total}, 4", total, 4)
        if (names := self._names(["body_names"])) and len(names) != total:
            raise InputError(f"{self._given} has {count(len(names), 'name')} for {count(total, 'body', 'bodies')}.")
        rows = np.unique(np.linspace(0, len(log.times) - 1, _CHECKED_FRAMES).astype(int))
        points = np.asarray(positions[rows], float)
        is_world = (
            total > 1 and not points[:, 0].any() and (names[0] == "world" if names else key == "xquat" or bool(tracks))
        )
        own = list(range(is_world, total))
        bodies, order = [], None
        if quaternions is None:
            self._left["body_positions"] = positions
        else:
            if not are_unit((turns := np.asarray(quaternions[rows], float)).reshape(-1, 4)):
                raise InputError(f"{self._where(key)} are not unit quaternions.")
            labels = names or [f"body_{each}" for each in range(total)]
            bodies = [_Track(labels[each], positions, each, quaternions, each, key, repr(key)) for each in own]
            order = rigid_order(points, turns)
        roots = [each for each in tracks if each.name == ROOT or each.name.startswith("/")]
        others = [each for each in tracks if not any(each is root for root in roots)]
        if not (source.figure and log.columns):
            if source.figure and bodies and not names:
                raise InputError(
                    f"{self._given} has neither joints nor the names of its bodies, so it cannot pose a model."
                )
            return log, [*(bodies or roots), *others], order
        if names and bodies:
            known = {source.figure.model.body(body).name for body in source.figure.paths}
            roots = [each for each in bodies if each.name in known][:1] or [bodies[0]._replace(name=ROOT)]
        roots = roots or [each._replace(name=ROOT) for each in bodies[:1]]
        few = replace(log, times=np.arange(len(rows), dtype=float), values=log.values[rows])
        anchors = [each._replace(positions=each.positions[rows], quaternions=each.quaternions[rows]) for each in roots]
        fit = best_fit(
            source, lambda each: _posed(few, anchors, [each] * len(anchors)), points[:, own], is_ordered=is_ordered
        )
        is_named = bool(names and bodies and known & set(names))
        self._judge(fit, is_open=not (is_ordered and (is_named or source.quaternion_order)), is_named=is_named)
        if not is_ordered:
            log = replace(log, binding=replace(fit.binding, rule=f"{fit.binding.rule}, which fits the body positions"))
        loose = [each for each, distance in zip(bodies, fit.distances, strict=False) if fit.fits and distance >= NEAR]
        return log, [*(bodies if is_named else roots + loose), *others], (fit.order if fit.fits else None) or order

    def _judge(self, fit: Fit, *, is_open: bool, is_named: bool) -> None:
        """Refuse a model that fits in no reading, unless there is nothing left to read otherwise."""
        far = int((fit.distances >= NEAR).sum())
        misfit = (
            f"{far} of the {len(fit.distances)} bodies lie up to {fit.distances.max():.3g} m from any of the model's"
        )
        if not fit.fits and is_open:
            raise InputError(
                f"{self._given} does not fit {self._source.model}: in the best order of its joints and quaternions, "
                f"{misfit}. It may be of another robot, or in degrees (--degrees). If only the order is another, give "
                "joints= (--joints) and quaternion_order= (--quaternion-order)."
            )
        shown = "The file's poses are shown." if is_named or (fit.fits and far) else "The model's are shown."
        if far:
            self._warnings.append(f"In the file, {misfit}. {shown}")
        elif fit.distances.max() > _NOTICEABLE:
            self._warnings.append(f"The file's bodies lie up to {fit.distances.max():.2g} m from the model's. {shown}")

    def _rest(self, times: np.ndarray) -> tuple[dict[str, Series], dict[str, Any]]:
        """Arrays with a row for each frame are channels, and single values are metadata."""
        channels, metadata, unused = {}, {}, []
        for key, array in self._left.items():
            if array is None:
                self._warnings.append(f"{key!r} is left out: it is {_NO_PICKLES}.")
            elif array.size == 1 and array.dtype.kind in "biufSU":
                metadata[key] = _text(value) if isinstance(value := array[:].item(), bytes) else value
            elif len(array) == len(times) and array.dtype.kind in "biuf" and array.size:
                channels[key] = Series(times, array)
            elif array.shape == times.shape and array.dtype.kind in "SU":
                channels[key] = Series(times, LazyList(len(times), partial(_text_at, array)), "held")
            else:
                unused.append(key)
        if unused:
            self._warnings.append(f"Arrays that are not samples of each frame are left out: {listing(unused)}.")
        return channels, metadata


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _text_at(array: Array, row: int) -> str:
    return _text(array[row].item())


def _order_in(key: str) -> str | None:
    """The order of quaternions that an array's name states."""
    return "wxyz" if key in _MUJOCO_KEYS else next((order for order in WXYZ_PLACES if key.endswith(order)), None)


def _columns(table: Array, places: np.ndarray) -> LazyArray:
    return LazyArray((len(table), len(places)), table.dtype, lambda start, stop: table[start:stop].take(places, axis=1))


def _posed(log: JointLog, tracks: Sequence[_Track], orders: Sequence[str]) -> JointLog:
    """The log with these bodies' poses, whose quaternions are in `orders`."""
    arrays = {id(array): array for each in tracks for array in (each.positions, each.quaternions)}

    def read(start: int, stop: int) -> Poses:
        rows = {key: array[start:stop] for key, array in arrays.items()}
        positions, wxyzs = (np.empty((stop - start, len(tracks), width)) for width in (3, 4))
        for place, (track, order) in enumerate(zip(tracks, orders, strict=True)):
            positions[:, place] = rows[id(track.positions)][:, track.position]
            wxyzs[:, place] = rows[id(track.quaternions)][:, track.quaternion][:, WXYZ_PLACES[order]]
        return positions, wxyzs

    positions, wxyzs = lazy_poses(len(log.times), len(tracks), read)
    return replace(log, bodies=[each.name for each in tracks], positions=positions, wxyzs=wxyzs)
