"""Spreading a job over processes and machines."""

from simtake.parallel.bundles import Bundle
from simtake.parallel.pools import Workers, workers

__all__ = ["Bundle", "Workers", "workers"]
