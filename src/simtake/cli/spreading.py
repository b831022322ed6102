"""The options that spread a command over processes and machines."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from simtake import parallel


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Spreading:
    """Where to work.

    Attributes:
        count: Start Ray on this machine with so many workers; or on a cluster, use at most so many.
        ray_address: Join the Ray cluster at host:port, or auto.
    """

    count: Annotated[int | None, Parameter(name="--workers")] = None
    ray_address: str | None = None

    def workers(self) -> parallel.Workers:
        return parallel.workers(self.count, self.ray_address)


HERE = Spreading()
"""The default of a command's `spreading` parameter."""
