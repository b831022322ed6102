"""From a spec's files to its description."""

from collections.abc import Mapping
from typing import Any

from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.core.spelling import as_utf8
from simtake.layouts.placement.params import PlacerParams
from simtake.layouts.specs import simulator
from simtake.layouts.specs.assets import read_scene
from simtake.layouts.specs.entries import INCLUDE, Entry, document, with_includes
from simtake.layouts.specs.properties import Name
from simtake.layouts.specs.registry import Registry
from simtake.layouts.specs.remarks import Remarks
from simtake.layouts.specs.rules import read_relations, read_task
from simtake.layouts.specs.types import EnvironmentSpec
from simtake.layouts.validating import MOST_FAULTS, Settings, unknown_key, validated

_KEYS = (
    *("env_name", "background", "embodiment", "objects", "relations", "task", "placer_params"),
    *(INCLUDE, "placement_validators", "object_references", "object_sets", *simulator.KEYS),
)


class _Label(Settings):
    env_name: Name


def read_spec(
    source: PathLike | Mapping[str, Any], assets: PathLike | Mapping[str, Any] | None = None
) -> EnvironmentSpec:
    """Read and check an environment spec. One warning lists all in it that has no effect.

    Args:
        source: A YAML file, or a mapping in its shape, whose paths are then relative to the working directory.
        assets: A registry that says what each `registry_name` is, as a file or a mapping.
    """
    spec = with_includes(document(source, "The spec"))
    _refuse_unknown_keys(spec)
    name = _name(spec)
    registry, remarks = Registry(assets), Remarks()
    scene = read_scene(spec, registry, remarks)
    task = read_task(spec["task"], scene)
    relations = read_relations(spec["relations"], scene, task, remarks)
    placer_params = _placer_params(spec)
    timestep, decimation, viewer = simulator.read_simulator(spec, remarks)
    remarks.report(spec.written[0].source)
    return EnvironmentSpec(
        name=name,
        assets=scene.assets,
        references=scene.references,
        relations=relations,
        placer_params=placer_params,
        task=task,
        timestep=timestep,
        decimation=decimation,
        viewer=viewer,
        files=spec.files + registry.files,
        unrecordable=tuple(remarks.unrecordable),
    )


def _refuse_unknown_keys(spec: Entry) -> None:
    for written in spec.written:
        if faults := [f"{written.source}: {unknown_key(key, _KEYS)}" for key in written.value if key not in _KEYS]:
            raise InputError("\n".join(faults[:MOST_FAULTS]))


def _name(spec: Entry) -> str:
    """Its `env_name`, or else its file's. Merging the files to find it also refuses what they set twice."""
    given, file = spec.value.get("env_name"), spec.written[0].file
    if given is None:
        return as_utf8(file.stem) if file else "environment"
    return validated(_Label, {"env_name": given}, spec["env_name"].written[0].source).env_name


def _placer_params(spec: Entry) -> PlacerParams:
    """Before Arena 0.3.1 the lists of checks stood under a key of their own."""
    given, older = spec["placer_params"], spec["placement_validators"]
    if older.value is None or not isinstance(given.value or {}, Mapping):
        return given.read(PlacerParams)
    return validated(PlacerParams, {**(given.value or {}), "placement_validators": older.value}, older.where)
