"""Who does the work: this process, Ray's workers on this machine, or a Ray cluster."""

import logging
import os
import socket
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar
from unittest import mock
from urllib.parse import urlsplit

from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError, SimtakeError, StateError
from simtake.core.extras import require
from simtake.parallel.bundles import Bundle

Item = TypeVar("Item")
Result = TypeVar("Result")
_CONNECT_SECONDS = 5.0
_QUIET = {"logging_level": logging.ERROR, "configure_logging": True}
_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, on any system this is what keeps Ray on loopback.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Or Ray, which knows of no GPU, would hide it from a policy.
}
_AHEAD = 2
"""Tasks for each worker that are under way or waiting to be read, so that one slow task idles nobody."""
_SAME_EVERYWHERE = ("simtake", "mujoco")
_functions: dict[str, Callable[[Any], Any]] = {}


class Workers:
    """Runs a function on each of many items. This base class does so in this process, in order."""

    is_remote = False
    """Whether the function runs in other processes, so that it, its items and its results are pickled."""
    shares_disk = True

    def start(self) -> int:
        """Get ready, if that has not been done, and return how many items can run at once."""
        return 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], cores: int = 1) -> Iterator[Result]:
        """The results, in order. Items are drawn a few ahead at most, so there may be no end to them.

        A worker keeps its copy of `function` from item to item, with whatever that has cached. Each call may use
        `cores` cores.
        """
        return map(function, items)

    def bundle(self, paths: Iterable[Path]) -> Bundle:
        """Files and folders that the function needs, in a form that reaches every worker."""
        return Bundle() if self.shares_disk else Bundle.of(paths)

    def close(self) -> None:
        """Stop whatever `start` started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def workers(count: int | None = None, ray_address: str | None = None) -> Workers:
    """Workers to pass to a job, for a `with` block. Nothing starts until the job has checked its input.

    Args:
        count: Start Ray on this machine with so many workers; or with `ray_address`, use at most so many.
        ray_address: Join the cluster at `host:port`, or `auto` for the one that this machine is part of.
    """
    if count is not None and (isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= 100_000):
        raise InputError(f"The number of workers must be a whole number from 1, not {count!r}.")
    if count is None and ray_address is None:
        return Workers()

    return RayWorkers(count, ray_address)


def _import_ray() -> Any:
    """Ray, or an error that says how to install it."""
    return require("ray", "ray", "Working in several processes")


@contextmanager
def kept_local() -> Iterator[dict[str, Any]]:
    """What is started in this block asks nothing of the network. Yields the arguments that a node needs for that.

    Ray has no switch for two things. Its API server starts even without the dashboard, and asks the metadata services
    of three clouds where it is, even with usage statistics off; so it is not started. And it probes for every kind of
    accelerator whose number it is not told; so it is told that there are none.
    """
    ray = _import_ray()
    with ExitStack() as stack:
        try:
            from ray._private import accelerators, node, ray_constants

            stack.enter_context(mock.patch.object(node.Node, "start_api_server", lambda *given, **named: None))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            kinds = accelerators.get_all_accelerator_resource_names() - {"GPU"}
        except (ImportError, AttributeError) as error:
            raise StateError(
                f"Ray {ray.__version__} cannot be kept off the network in the way that simtake knows ({error}). "
                "Start it yourself with `ray start --head`, and pass --ray-address auto."
            ) from error
        stack.enter_context(mock.patch.dict(os.environ, _LOCAL))
        yield {"num_gpus": 0, "resources": dict.fromkeys(kinds, 0), "include_dashboard": False}


def _join_cluster(address: str) -> None:
    """Connect to a cluster. Ray itself would keep trying a dead address for minutes."""
    ray = _import_ray()
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
        ray.shutdown()
        raise StateError(f"Cannot join the Ray cluster at {address}: {str(error).strip()}") from error


def _require_listener(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"A Ray address is host:port, ray://host:port or auto, not {address!r}.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise StateError(
            f"There is no Ray cluster at {address}: {getattr(error, 'strerror', None) or error}. Check the address "
            "that `ray start --head` printed, or use --workers N to work on this machine."
        ) from error


@dataclass(frozen=True)
class _RayJob:
    token: str
    function: Any  # A reference into Ray's store, fetched once by each worker.
    versions: tuple[str, ...]


class RayWorkers(Workers):
    """A Ray that this starts and stops, a cluster that it joins, or the one that the program is connected to.

    A task is one item, and is run once more if its worker dies.
    """

    is_remote = True

    def __init__(self, count: int | None, address: str | None) -> None:
        self._ray, self._count, self._address, self._owns = _import_ray(), count, address, False
        self.shares_disk = address is None and not self._ray.is_initialized()

    def start(self) -> int:
        if not self._ray.is_initialized():
            if self._address is None:
                with kept_local() as arguments:  # A cluster of one node, on loopback.
                    self._ray.init("local", num_cpus=self._count or 1, **arguments, **_QUIET)
            else:
                _join_cluster(self._address)
            self._owns = True
        return self._count or max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], cores: int = 1) -> Iterator[Result]:
        ray, width, remaining = self._ray, self.start(), iter(items)
        job = _RayJob(uuid.uuid4().hex, ray.put(function), _versions())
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


def _run(job: _RayJob, item: Any) -> tuple[Any, SimtakeError | None, list[str]]:
    """On a worker: the result or the error, and the warnings."""
    result = error = None
    with collecting() as warnings:
        try:
            result = _function_of(job)(item)
        except SimtakeError as fault:
            error = fault
    return result, error, warnings


def _function_of(job: _RayJob) -> Callable[[Any], Any]:
    if job.token not in _functions:
        if (own := _versions()) != job.versions:
            raise StateError(f"A worker has {' and '.join(own)}, but this job has {' and '.join(job.versions)}.")
        _functions.clear()
        _functions[job.token] = _import_ray().get(job.function)
    return _functions[job.token]
