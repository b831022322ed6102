"""The page's questions about a take's physics. Work is done only while a request waits, so none outlives its asker.

A question about a long stretch is answered after `_PATIENCE` with what is known so far, and the page asks again.
"""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from simtake.core.diagnostics import collecting
from simtake.core.errors import OutOfRangeError, StateError
from simtake.core.take import Take
from simtake.physics.callbacks import has_callbacks
from simtake.physics.compiler import mujoco_warnings
from simtake.resimulation.probes import Probes
from simtake.viewer.debugger.instants import Instants
from simtake.viewer.debugger.scans import ContactScan, ReadingScan, Scan
from simtake.viewer.plots import MOST_LINES, Plot

Result = TypeVar("Result")

_PATIENCE, _SLICE = 0.15, 0.01
"""Seconds of work for one request, and in one turn on the worker. Other requests get their turns in between."""
_KEPT_BODIES = 8
_POINTS = 3000
_worker = ThreadPoolExecutor(1, "simtake debugger")
"""One thread does all the simulating, since MuJoCo's callbacks are global. It lets go of the GIL in every step."""


def _in_turn(work: Callable[..., Result], *arguments: Any) -> Result:
    def run() -> Result:
        if has_callbacks():  # A replay would take them away from under the program's own steps.
            raise StateError("This program has set MuJoCo's callbacks. Start the studio from a shell to see forces.")
        with collecting(), mujoco_warnings():  # Each answer says for itself what is approximate.
            return work(*arguments)

    return _worker.submit(run).result()


class Inspector:
    """Answers about one MuJoCo take, for any thread. A body is an index into the take's paths."""

    def __init__(self, take: Take) -> None:
        self._take = take
        self._contacts = lru_cache(_KEPT_BODIES)(lambda body: ContactScan(take, self._body_id(body)))

    def readings(self) -> list[dict[str, Any]]:
        """The plots of actuator forces and sensors."""
        return _in_turn(lambda: [{"title": title, "lines": lines} for title, lines, _ in self._plots])

    def instant(self, seconds: float, body: int | None) -> dict[str, Any]:
        return _in_turn(lambda: self._instants.contacts(seconds, None if body is None else self._body_id(body)))

    def shapes(self, seconds: float) -> dict[str, Any]:
        return _in_turn(lambda: self._instants.shapes(seconds))

    def reading(self, index: int, start: float, end: float, near: float) -> bytes:
        """One of `readings` between two times, as `_plot` gives it. Work begins `near` a time."""
        scan, plots = _in_turn(lambda: (self._readings, self._plots))
        if index >= len(plots):
            raise OutOfRangeError(f"There is no reading {index}: there are {len(plots)}, counted from 0.")
        _, lines, first = plots[index]
        _fill(scan, start, end, near)
        return _in_turn(_plot, scan, start, end, first, lines)

    def force(self, body: int, is_net: bool, start: float, end: float, near: float) -> bytes:
        """A body's net contact force, or that from each of its partners."""
        _fill(scan := _in_turn(self._contacts, body), start, end, near)
        return _in_turn(lambda: _plot(scan, start, end, *((0, list("xyz")) if is_net else (3, scan.lines))))

    def lane(self, body: int, start: float, end: float, near: float) -> dict[str, Any]:
        _fill(scan := _in_turn(self._contacts, body), start, end, near)
        return _in_turn(lambda: _standing(scan, start, end) | {"lines": scan.lines} | scan.lane(start, end))

    def change(self, body: int, since: float, direction: int) -> dict[str, Any]:
        """When a contact of the body next begins or ends, or with -1 last did. `time` is None if none does."""
        scan, deadline = _in_turn(self._contacts, body), time.monotonic() + _PATIENCE
        while isinstance(found := _in_turn(scan.next_changes, since, direction), int):
            if time.monotonic() > deadline:
                return {"searching": True}
            _in_turn(scan.work, found, _SLICE)
        return {"time": found[0].time if found else None, "text": scan.describe(found)}

    @cached_property
    def _instants(self) -> Instants:
        return Instants(self._take)

    @cached_property
    def _readings(self) -> ReadingScan:
        return ReadingScan(self._take)

    @cached_property
    def _plots(self) -> list[tuple[str, list[str], int]]:
        """Each plot's title, its lines, and the first of its columns in a row of `ReadingScan`."""
        return [
            (title, lines[start : start + MOST_LINES], first + start)
            for title, lines, first in self._groups()
            for start in range(0, len(lines), MOST_LINES)
        ]

    def _groups(self) -> Iterator[tuple[str, list[str], int]]:
        simulation = self._readings.simulation
        probes, actuators = Probes(simulation.model, simulation.data), []
        for name, probe in probes.items():
            (kind, _, own), size = name.partition("/"), probe.stop - probe.start
            if kind == "actuator_force" and own:
                actuators += [own] if size == 1 else [f"{own} [{each}]" for each in range(size)]
        yield "Actuator forces", actuators, 0
        for name, probe in probes.items():
            (kind, _, own), size = name.partition("/"), probe.stop - probe.start
            if kind == "sensor":
                lines = list(probe.parts) or (["value"] if size == 1 else [f"[{each}]" for each in range(size)])
                yield f"Sensor {own}", lines, len(actuators) + probe.start

    def _body_id(self, body: int) -> int:
        if body >= len(ids := self._instants.bodies):
            raise OutOfRangeError(f"There is no body {body}: there are {len(ids)}, counted from 0.")
        return int(ids[body])


def _fill(scan: Scan, start: float, end: float, near: float) -> None:
    def work() -> bool:
        if missing := scan.missing(scan.blocks(start, end), near):
            scan.work(missing[0], _SLICE)
        return bool(missing)

    deadline = time.monotonic() + _PATIENCE
    while _in_turn(work) and time.monotonic() < deadline:
        pass


def _standing(scan: Scan, start: float, end: float) -> dict[str, Any]:
    blocks = scan.blocks(start, end)
    progress = 1 - len(scan.missing(blocks, start)) / max(len(blocks), 1)
    return {"progress": progress, "approximate": scan.simulation.approximate, "problem": scan.problem}


def _plot(scan: Scan, start: float, end: float, first: int, lines: list[str]) -> bytes:
    """A uint32 length, so many bytes of JSON with the `lines` and how the work stands, and then `Plot.thinned`."""
    (times, rows), is_thinned = scan.samples(scan.blocks(start, end), slice(first, first + len(lines)))
    if not lines:
        times, rows = np.empty(0), np.empty((0, 1))
    plot = Plot("", "", lines or [""], times, lambda low, high: rows[low:high], is_thinned=is_thinned)
    head = json.dumps(_standing(scan, start, end) | {"lines": lines}).encode()
    return len(head).to_bytes(4, "little") + head + plot.thinned(start, end, _POINTS)
