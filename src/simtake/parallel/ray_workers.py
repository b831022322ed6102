"""Ray's workers. A task is one item, and is run once more if its worker dies."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from typing import Any

from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import SimtakeError, StateError
from simtake.parallel.pools import Item, Result, Workers
from simtake.parallel.ray_start import import_ray, join, start_local

_AHEAD = 2
"""Tasks for each worker that are under way or waiting to be read, so that one slow task idles nobody."""
_SAME_EVERYWHERE = ("simtake", "mujoco")

_kept: dict[str, Callable[[Any], Any]] = {}


@dataclass(frozen=True)
class _Job:
    token: str
    function: Any  # A reference into Ray's store, fetched once by each worker.
    versions: tuple[str, ...]


class RayWorkers(Workers):
    """A Ray that this starts and stops, a cluster that it joins, or the one that the program is connected to."""

    is_remote = True

    def __init__(self, count: int | None, address: str | None) -> None:
        self._ray, self._count, self._address, self._owns = import_ray(), count, address, False
        self.shares_disk = address is None and not self._ray.is_initialized()

    def start(self) -> int:
        if not self._ray.is_initialized():
            if self._address is None:
                start_local(self._count or 1)
            else:
                join(self._address)
            self._owns = True
        return self._count or max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], cores: int = 1) -> Iterator[Result]:
        ray, width, remaining = self._ray, self.start(), iter(items)
        job = _Job(uuid.uuid4().hex, ray.put(function), _versions())
        task = ray.remote(_run).options(num_cpus=1 if self.shares_disk else cores, max_retries=1)
        pending: deque[Any] = deque()
        try:
            while True:
                running = ray.wait(list(pending), num_returns=len(pending), timeout=0)[1] if pending else []
                # A cluster has room for more than was asked for, so there the queue is kept here.
                most = width if self._count and not self.shares_disk else _AHEAD * width
                room = min(most - len(running), 2 * _AHEAD * width - len(pending))
                fresh = [task.remote(job, item) for item in islice(remaining, max(room, 0))]
                pending += fresh
                if not pending:
                    return
                if pending[0] in running or pending[0] in fresh:
                    ray.wait(running + fresh, num_returns=1)
                else:
                    yield self._result(pending.popleft())
        finally:
            for each in pending if ray.is_initialized() else ():
                with suppress(ValueError):
                    ray.cancel(each)

    def close(self) -> None:
        if self._owns:
            self._owns = False
            self._ray.shutdown()

    def _result(self, task: Any) -> Any:
        errors = self._ray.exceptions
        try:
            result, error, told = self._ray.get(task)
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError) as crash:
            cause = str(crash).strip().splitlines()[0]
            raise StateError(f"A worker died, and so did the one that took over its share: {cause}") from crash
        except errors.RayError as fault:
            cause = str(fault).strip().splitlines()[-1]
            raise StateError(f"A worker failed: {cause} Every node needs the same simtake, and its extras.") from fault
        warn_all(told)
        if error is not None:
            raise error
        return result


def _versions() -> tuple[str, ...]:
    return tuple(f"{name} {version(name)}" for name in _SAME_EVERYWHERE)


def _run(job: _Job, item: Any) -> tuple[Any, SimtakeError | None, list[str]]:
    """On a worker: the result or the error, and the warnings."""
    result = error = None
    with collecting() as warnings:
        try:
            result = _function_of(job)(item)
        except SimtakeError as fault:
            error = fault
    return result, error, warnings


def _function_of(job: _Job) -> Callable[[Any], Any]:
    if job.token not in _kept:
        if (own := _versions()) != job.versions:
            raise StateError(f"A worker has {' and '.join(own)}, but this job has {' and '.join(job.versions)}.")
        _kept.clear()
        _kept[job.token] = import_ray().get(job.function)
    return _kept[job.token]
