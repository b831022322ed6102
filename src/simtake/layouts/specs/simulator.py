"""A spec's settings for the simulator. Three of them apply to MuJoCo, and the rest are noted as unused."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from simtake.core import limits
from simtake.layouts.specs.entries import Entry
from simtake.layouts.specs.remarks import Remarks
from simtake.layouts.specs.types import Vector
from simtake.layouts.validating import Settings

OVERRIDE = "env_cfg_override"
KEYS = (OVERRIDE, "default_physics_backend", "cli_override_specs")
_APPLIED = [f"{OVERRIDE}.{key}" for key in ("sim.dt", "decimation", "viewer.eye", "viewer.lookat")]


class _Open(Settings):
    model_config = ConfigDict(extra="ignore")


class _Sim(_Open):
    dt: PositiveFloat | None = Field(None, ge=1e-7, le=10)


class _Viewer(_Open):
    eye: Vector = (7.5, 7.5, 7.5)
    lookat: Vector = (0.0, 0.0, 0.0)


class _Override(_Open):
    decimation: PositiveInt | None = Field(None, le=limits.SPEC_STEPS)


class Simulator(NamedTuple):
    """As in `EnvironmentSpec`."""

    timestep: float | None
    decimation: int | None
    viewer: tuple[Vector, Vector] | None


def read_simulator(spec: Entry, remarks: Remarks) -> Simulator:
    """The settings that apply."""
    override = spec[OVERRIDE]
    remarks.unused += [place for key in KEYS for place in _leaves(spec[key]) if place not in _APPLIED]
    viewer = override["viewer"].read(_Viewer)
    view = (viewer.eye, viewer.lookat) if viewer.model_fields_set else None
    return Simulator(override["sim"].read(_Sim).dt, override.read(_Override).decimation, view)


def _leaves(entry: Entry) -> Iterator[str]:
    value = entry.value
    if isinstance(value, Mapping):
        for key in value:
            yield from _leaves(entry[key])
    elif entry:
        yield entry.place
