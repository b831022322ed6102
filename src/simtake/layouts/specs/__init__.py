"""Environment specs: from YAML to a checked description of a scene."""

from simtake.layouts.specs.reader import read_spec

__all__ = ["read_spec"]
