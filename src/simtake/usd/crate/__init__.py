"""A writer of OpenUSD's binary "crate" format, for layers that are mostly time samples.

From Python, OpenUSD takes one call per sample and holds the whole layer in memory. Here values go to the file as
arrays, as soon as they are known, and only the small tables that describe the layer wait for the end. The format
is that of the AOUSD Core Specification 1.0, at crate version 0.8.0. OpenUSD opens and composes every file that is
read; only long runs of plain samples are then taken from the file directly.
"""

from simtake.usd.crate.placeholders import WithheldSamples
from simtake.usd.crate.reader import CrateSamples
from simtake.usd.crate.writer import CrateLayer, SampleStream

__all__ = ["CrateLayer", "CrateSamples", "SampleStream", "WithheldSamples"]
