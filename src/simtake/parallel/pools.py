"""Who does the work: this process, or Ray's."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from simtake.core.errors import InputError
from simtake.parallel.bundles import Bundle

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """Runs a function on each of many items. This one does so itself, one after another."""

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
    from simtake.parallel.ray_workers import RayWorkers

    return RayWorkers(count, ray_address)
