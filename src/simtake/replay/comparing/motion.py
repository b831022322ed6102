"""Comparing the poses, joints and velocities of two takes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simtake.core.errors import listing
from simtake.core.lazy import blocks
from simtake.core.take import blended_poses
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.replay.comparing.joints import JointPairs
from simtake.replay.comparing.results import Tally, gaps
from simtake.replay.comparing.selection import Selection
from simtake.replay.comparing.sides import Brackets, Side, Span, matched, same_clock, samples_at, with_jumps, within
from simtake.replay.findings import Difference

_POSE_BYTES = 56
_POSE_OPS = ("xformOp:translate", "xformOp:orient")
_VELOCITIES = (
    ("linear_velocities", "velocity", "m/s"),
    ("angular_velocities", "angular velocity", "rad/s"),
    ("joint_velocities", "velocity of joint", ""),
)


class ErrorBlock(NamedTuple):
    """Some frames of a clock, and (frames, bodies) errors in metres and radians, with each body's distance from 0."""

    rows: slice
    distances: np.ndarray
    angles: np.ndarray
    reaches: np.ndarray


class BodyPairs:
    """The chosen bodies of two takes, paired by path, else by what the stage has, else by a unique last name.

    Attributes:
        names: The bodies that both sides have.
        missing: The other bodies, by the label of the side that lacks them.
        renamed: Whether any was paired by its last name.
    """

    def __init__(self, a: Side, b: Side, selection: Selection) -> None:
        self._sides = a, b
        own = [side.named((path, column) for column, path in enumerate(side.take.paths)) for side in (a, b)]
        pairs = {name: (name, name) for name in own[0] if name in own[1]}
        left: list[list[str]] = [[], []]
        for index, other in enumerate((b, a)):
            operated = other.named(other.take.properties.items())
            for name in (name for name in own[index] if name not in own[1 - index]):
                if any(f"{name}.{op}" in operated for op in _POSE_OPS):
                    continue  # Such as a camera that tracks a body. Its ops are compared as properties.
                if not other.is_log and other.on_stage(name):
                    pairs[name] = name, name
                else:
                    left[index].append(name)
        by_leaf = [_by_unique_leaf(names, loosely=a.is_log or b.is_log) for names in left]
        pairs |= {name: (name, by_leaf[1][leaf]) for leaf, name in by_leaf[0].items() if leaf in by_leaf[1]}
        paired = [{pair[index] for pair in pairs.values()} for index in (0, 1)]
        pairs = {name: pair for name, pair in pairs.items() if selection.compares("bodies", *pair)}
        left = [[name for name in names if selection.has("bodies", name)] for names in left]
        self.names, self.renamed = list(pairs), any(ours != theirs for ours, theirs in pairs.values())
        self.missing = {side.label: [n for n in left[i] if n not in paired[i]] for i, side in enumerate((b, a))}
        self._own = own
        self._names = {side: [pair[i] for pair in pairs.values()] for i, side in enumerate(self._sides)}
        self._readers = [_reader(side, own[i], self._names[side]) for i, side in enumerate(self._sides)]

    def columns(self) -> dict[str, tuple[int, int]]:
        """The place in each take's `paths` of the bodies that both list."""
        (ours, theirs), pairs = self._own, zip(*self._names.values(), strict=True)
        return {a: (ours[a], theirs[b]) for a, b in pairs if a in ours and b in theirs}

    def blended(self, side: Side, times: np.ndarray) -> np.ndarray:
        """(times, bodies) where neither side has a pose of its own, at frames of a side that was read from USD.

        A USD file has a frame wherever anything has a sample. OpenUSD blends the other bodies there, in its own way:
        relative to their parents, and a little off for small angles.
        """
        other = self._sides[side is self._sides[0]]
        alone = np.flatnonzero(samples_at(other.times, times) == 0)
        if not side.is_usd or not len(alone):
            return np.broadcast_to(False, (len(times), len(self.names)))
        found = np.zeros((len(times), len(self.names)), bool)
        for column, name in enumerate(self._names[side]):
            if (keys := side.scenery.key_times(side.own_path(name))) is not None and len(keys):
                found[alone, column] = samples_at(with_jumps(keys, side.take.fps) - side.start, times[alone]) == 0
        return found

    def errors(self, times: np.ndarray) -> Iterator[ErrorBlock]:
        """At `times` on the shared clock, a block at a time."""
        places = [matched(side.times, times) for side in self._sides]
        width = max(len(self.names), *(len(side.take.paths) for side in self._sides))
        # Further out than NEAR, positions are rounded only where a recording holds them as float32.
        furthest = np.inf if any(side.take.positions.dtype == np.float32 for side in self._sides) else transforms.NEAR
        for rows in blocks(len(times), _POSE_BYTES * width):
            a, b = (read(times[rows], _part(each, rows)) for read, each in zip(self._readers, places, strict=True))
            angles = _angles(a[1], b[1])
            reaches = np.minimum(np.linalg.norm(a[0], axis=-1), furthest)
            yield ErrorBlock(rows, np.linalg.norm(a[0] - b[0], axis=-1), angles, reaches)


def compare_motion(
    bodies: BodyPairs, joints: JointPairs, clock: Side, frames: np.ndarray, tally: Tally, *, numbered: bool
) -> None:
    """Poses and joints at some `frames` of `clock`. `numbered` says whether the report goes by that side's frames."""
    times = clock.times[frames]
    blended = bodies.blended(clock, times)

    def at(row: int, **facts: Any) -> Difference:
        return Difference(frame=int(frames[row]) if numbered else None, time=float(times[row]), **facts)

    def of_bodies(quantity: str, unit: str, start: int) -> Callable[[int, int, float], Difference]:
        return lambda row, body, size: at(start + row, quantity=quantity, body=bodies.names[body], size=size, unit=unit)

    for block in bodies.errors(times) if bodies.names else ():
        block.distances[blended[block.rows]] = block.angles[blended[block.rows]] = 0
        tally.measure(block.distances, block.reaches, of_bodies("position", "m", block.rows.start), ["position"])
        tally.measure(block.angles, 0, of_bodies("orientation", "rad", block.rows.start), ["angle"])
    joints.compare(times, at, tally, is_main=numbered)


def compare_velocities(
    a: Side, b: Side, bodies: BodyPairs, joints: JointPairs, span: Span, identical: Span | None, tally: Tally
) -> None:
    """Those of the bodies and joints, at the frames of both within `span`. Sessions store them, and USD does not."""
    for name, quantity, unit in _VELOCITIES:
        series = [side.take.simulation.get(name) for side in (a, b)]
        if not (series[0] and series[1]):
            is_needed = name != "joint_velocities" or (a.take.joints and b.take.joints)
            lacking = [side.label for side, each in zip((a, b), series, strict=True) if not each and is_needed]
            tally.notes += [
                f"{label} holds no {name.replace('_', ' ')}, so those are not compared." for label in lacking
            ]
            continue
        tables = [series[0].values, series[1].values]
        found = _joint_columns(a, b, joints) if name == "joint_velocities" else bodies.columns()
        columns = {key: pair for key, pair in found.items() if (np.less(pair, [np.shape(t)[1] for t in tables])).all()}
        clocks = [with_jumps(each.times, side.take.fps) - side.start for each, side in ((series[0], a), (series[1], b))]
        for own, other in (clocks, clocks[::-1])[: 1 if same_clock(*clocks) else 2] if columns else ():
            wanted = within(own, span) & within(own, (other[0], other[-1]))
            if identical:
                wanted &= (samples_at(other, own) > 0) | ~within(own, identical)
            _measure_velocities(tables, clocks, columns, own[wanted], Difference(quantity=quantity, unit=unit), tally)


def _measure_velocities(
    tables: list[Any],
    clocks: list[np.ndarray],
    columns: dict[str, tuple[int, int]],
    times: np.ndarray,
    like: Difference,
    tally: Tally,
) -> None:
    """`columns` has each body's or joint's column in both tables. A difference of a joint has no unit."""
    names, picks = list(columns), np.array(list(columns.values())).T
    places = [matched(clock, times) for clock in clocks]

    def read(side: int, rows: slice) -> np.ndarray:
        before, after, fractions = _part(places[side], rows)
        first, last = (np.atleast_3d(np.asarray(tables[side][at], float)[:, picks[side]]) for at in (before, after))
        return first + fractions[:, None, None] * (last - first)

    def describe(start: int) -> Callable[[int, int, float], Difference]:
        def difference(row: int, column: int, size: float) -> Difference:
            body, joint = (names[column], None) if like.unit else (None, names[column])
            return replace(like, body=body, name=joint, size=size, time=float(times[start + row]))

        return difference

    for rows in blocks(len(times), _POSE_BYTES * max(np.shape(each)[1] for each in tables)):
        sizes = np.linalg.norm(gaps(read(0, rows), read(1, rows)), axis=-1)
        tally.measure(sizes, 0, describe(rows.start), ["velocity"])


def _joint_columns(a: Side, b: Side, joints: JointPairs) -> dict[str, tuple[int, int]]:
    ours, theirs = ({name: column for column, name in enumerate(side.take.joints)} for side in (a, b))
    listed = (each for each in joints.pairs if each.name in ours and each.partner in theirs)
    return {each.name: (ours[each.name], theirs[each.partner]) for each in listed}


def compare_shapes(a: Side, b: Side, bodies: BodyPairs, tally: Tally) -> None:
    """Two USD files list only what moves, so all else is compared where their stages have it at the start."""
    ours, theirs = a.scenery.shapes(), b.scenery.shapes()
    for side, names in ((b, sorted(ours.keys() - theirs)), (a, sorted(theirs.keys() - ours))):
        if names and ours and theirs and not bodies.renamed:
            tally.add(Difference(quantity=f"shapes missing from {side.label}", detail=listing(names)))
        elif names:
            tally.notes.append(
                f"{side.label} has no shapes at these paths, so they are not compared: {listing(names)}."
            )
    if not (paths := [path for path in ours if path in theirs]):
        return
    (points, rotations), (others, other_rotations) = (
        [np.array([[each[path][part] for path in paths]]) for part in (0, 1)] for each in (ours, theirs)
    )

    def of_shape(quantity: str, unit: str) -> Callable[[int, int, float], Difference]:
        return lambda _, shape, size: Difference(quantity=quantity, name=paths[shape], size=size, unit=unit, time=0.0)

    distances, reaches = np.linalg.norm(points - others, axis=-1), np.linalg.norm(points, axis=-1)
    tally.measure(distances, np.minimum(reaches, transforms.NEAR), of_shape("position of shape", "m"), ["position"])
    tally.measure(
        np.nan_to_num(_angles(rotations, other_rotations)), 0, of_shape("orientation of shape", "rad"), ["angle"]
    )


def is_still(side: Side) -> bool:
    """A USD file in which nothing moves lists nothing, and its frames say nothing about its length."""
    return side.take.stage is not None and not side.take.paths and not side.take.joints


def _angles(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == b).all(axis=-1), 0, transforms.angle_between(a, b))


def _by_unique_leaf(paths: list[str], *, loosely: bool) -> dict[str, str]:
    """`loosely` ignores letter case and outer underscores, which a URDF's `/base_link` gets as a prim."""
    leaves = [path.rpartition("/")[2] for path in paths]
    counts = Counter(leaves := [leaf.strip("_").casefold() for leaf in leaves] if loosely else leaves)
    return {leaf: path for leaf, path in zip(leaves, paths, strict=True) if counts[leaf] == 1}


def _part(brackets: Brackets, rows: slice) -> Brackets:
    return brackets[0][rows], brackets[1][rows], brackets[2][rows]


def _reader(side: Side, columns: dict[str, int], names: list[str]) -> Callable[[np.ndarray, Brackets], Poses]:
    """Reads the named bodies. One that the take does not list is where its stage puts it, on any listed ancestor."""
    listed = [place for place, name in enumerate(names) if name in columns]
    sources = [columns[names[place]] for place in listed]
    staged = []
    for place, name in enumerate(names):
        if name not in columns:
            above = (name.rsplit("/", depth)[0] for depth in range(1, name.count("/")))
            carrier = next((each for each in above if each in columns), None)
            pose = side.scenery.pose(side.own_path(name), carrier and side.own_path(carrier))
            staged.append((place, columns[carrier] if carrier else None, pose))

    def read(times: np.ndarray, brackets: Brackets) -> Poses:
        points, rotations = blended_poses(side.take, *brackets)
        positions, wxyzs = np.empty((len(times), len(names), 3)), np.empty((len(times), len(names), 4))
        positions[:, listed], wxyzs[:, listed] = points[:, sources], rotations[:, sources]
        for place, column, pose in staged:
            point, rotation = pose(times + side.start)
            if column is not None:
                carried = transforms.normalized(rotations[:, column])
                point, rotation = (
                    points[:, column] + transforms.rotate(carried, point),
                    transforms.multiply(carried, rotation),
                )
            positions[:, place], wxyzs[:, place] = point, rotation
        return positions - side.origin, wxyzs

    return read
