"""Environment specs: from YAML to a checked description of a scene."""

from simtake.layouts.specs.reading import read_spec

__all__ = ["read_spec"]
