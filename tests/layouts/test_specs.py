"""Specs and registries, from text to a description."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import yaml

from simtake.core.errors import InputError, MissingFileError, SimtakeWarning
from simtake.geometry.pose import Pose
from simtake.layouts.specs import read_spec
from simtake.layouts.specs.spec import BuiltinSource, FileSource, ShapeSource

TABLE = {"id": "desk", "registry_name": "table"}
ARM = {"id": "franka", "registry_name": "arm"}
CUBE = {"id": "cube", "registry_name": "cube"}
BIN = {"id": "bin", "registry_name": "bin"}
PICK = {"kind": "PickAndPlaceTask", "params": {"pick_up_object": "cube", "destination_location": "bin"}}


def spec(**keys):
    return {"env_name": "test", "background": TABLE, "objects": [CUBE, BIN], **keys}


def one(assets=None, **keys):
    """The description of an object with these keys."""
    return read_spec(spec(objects=[{"id": "thing", **keys}]), assets).assets[1]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content), encoding="utf-8")
    return path


def triples(read):
    return [(each.kind, each.subject, each.reference) for each in read.relations]


def test_ids_become_scene_keys_everywhere():
    objects = [CUBE | {"params": {"instance_name": "red"}}, BIN | {"params": {"name": "tote"}}]
    read = read_spec(
        spec(
            embodiment=ARM,
            objects=objects,
            object_references=[{"id": "top", "parent_id": "desk", "prim_path": "top", "object_type": "BASE"}],
            relations=[{"kind": "on", "subject": "cube", "reference": "top"}, {"kind": "is_anchor", "subject": "desk"}],
            task={"composition": "sequential", "subtasks": [PICK, {"kind": "Sort", "params": {"all": ["cube", 2]}}]},
        )
    )
    assert [asset.key for asset in read.assets] == ["table", "robot", "red", "tote"]
    assert [asset.role for asset in read.assets] == ["background", "embodiment", "object", "object"]
    assert [(each.key, each.parent, each.object_type) for each in read.references] == [("top", "table", "base")]
    assert triples(read) == [("on", "red", "top"), ("is_anchor", "table", None), ("requires_reachability", "red", None)]
    assert read.task.subtasks[0].params == {"pick_up_object": "red", "destination_location": "tote"}
    assert read.task.subtasks[1].params == {"all": ["red", 2]}


@pytest.mark.parametrize(
    ("keys", "marks"),
    [
        ({}, 0),
        ({"embodiment": ARM}, 1),
        ({"embodiment": ARM, "relations": [{"kind": "requires_reachability", "subject": "cube"}]}, 1),
        ({"embodiment": ARM, "relations": [{"kind": "ClutterOn", "subject": "cube", "reference": "desk"}]}, 0),
    ],
)
def test_an_object_to_pick_must_be_reachable_if_there_is_a_robot_and_it_is_not_clutter(keys, marks):
    read = read_spec(spec(task={"subtasks": [PICK]}, **keys))
    assert triples(read).count(("requires_reachability", "cube", None)) == marks


def test_a_short_spec_with_an_unquoted_on(tmp_path):
    text = """
background: {id: desk, asset: {box: [1, 1, 4e-2]}}
objects:
- {id: 7, registry_name: cube, params: }
relations:
- {kind: on, subject: 7, reference: desk}
task:
"""
    for source in (saved(tmp_path / "short.yaml", text), yaml.safe_load(text)):
        read = read_spec(source)
        assert triples(read) == [("on", "7", "desk")]
        assert (read.task, read.assets[0].source) == (None, ShapeSource("box", (1, 1, 0.04)))
    assert read_spec(tmp_path / "short.yaml").name == "short"


@pytest.mark.parametrize(
    ("shape", "extents"),
    [
        ({"box": [1, 2, 3]}, (1, 2, 3)),
        ({"box": 2}, (2, 2, 2)),
        ({"sphere": 2}, (2, 2, 2)),
        ({"sphere": [2, 2, 2]}, (2, 2, 2)),
        ({"cylinder": [2, 3]}, (2, 2, 3)),
        ({"capsule": [2, 2, 3]}, (2, 2, 3)),
    ],
)
def test_shapes_have_full_extents(shape, extents):
    assert one(asset=shape).source == ShapeSource(next(iter(shape)), extents)


def test_properties_go_beside_params_or_under_it():
    pose = {"position_xyz": [1, 2, 3], "rotation_xyzw": [0, 0, 0.6, 0.8]}
    given = {"scale": 2, "mass": 3, "friction": 0, "collision": "Concave", "color": [1, 0, 0], "initial_pose": pose}
    asset = one(registry_name="bin", **given)
    assert asset == one(registry_name="bin", params=given)
    assert (asset.scale, asset.mass, asset.friction, asset.collision) == ((2, 2, 2), 3, 0, "concave")
    assert (asset.colour, asset.pose) == ((1, 0, 0, 1), Pose((1, 2, 3), wxyz=(0.8, 0, 0, 0.6)))


def test_arenas_base_objects_are_fixed():
    assert one(registry_name="bin", params={"object_type": "BASE"}).motion == "fixed"
    assert one(registry_name="bin", params={"object_type": "rigid"}).motion is None


def test_a_spec_overrides_its_registry_and_scales_multiply():
    entry = {"registry_name": "cabinet", "scale": [1, 2, 3], "offset": [0, 0, 1], "mass": 5, "friction": 0.3}
    entry |= {"joints": {"door": 1, "drawer": 0.1}, "initial_pose": {"position_xyz": [1, 0, 0]}}
    asset = one({"cube": entry}, registry_name="cube", params={"scale": 2, "mass": 7, "joints": {"door": 0}})
    assert (asset.source, asset.scale, asset.offset) == (BuiltinSource("cabinet"), (2, 4, 6), (0, 0, 2))
    assert (asset.mass, asset.friction, asset.pose) == (7, 0.3, Pose((1, 0, 0)))
    assert asset.joints == {"door": 0, "drawer": 0.1}


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    jar, lid = saved(tmp_path / "my assets/pièces/jar.obj", ""), saved(tmp_path / "scenes/lid.obj", "")
    registry = saved(tmp_path / "my assets/all.yaml", {"jar": {"asset": "pièces\\jar.obj"}, "idle": {"asset": "x.obj"}})
    scene = saved(tmp_path / "scenes/a.yaml", {"background": TABLE, "objects": [{"id": "lid", "asset": "lid.obj"}]})
    main = {"external_yaml": "scenes/a.yaml", "objects": [{"id": "jar", "registry_name": "jar"}]}
    read = read_spec(saved(tmp_path / "main.yaml", main), registry)
    assert [asset.source for asset in read.assets[1:]] == [FileSource(jar), FileSource(lid)]
    assert read.files == (tmp_path / "main.yaml", scene, registry)


def test_mappings_merge_across_includes(tmp_path):
    saved(tmp_path / "a.yaml", {"background": TABLE, "placer_params": {"random_yaw_init": True}})
    saved(tmp_path / "b.yaml", {"background": {"params": {"scale": 2}}})
    main = {"external_yaml": ["a.yaml", "b.yaml"], "placer_params": {"placement_seed": 5}}
    read = read_spec(saved(tmp_path / "main.yaml", main))
    assert (read.placer_params.random_yaw_init, read.placer_params.placement_seed) == (True, 5)
    assert read.assets[0].scale == (2, 2, 2)


@pytest.mark.parametrize(
    ("included", "message"),
    [
        ({"env_name": "other"}, r"env_name is set in both .*main\.yaml and .*part\.yaml"),
        ({"background": {"id": "other"}}, r"background\.id is set in both"),
        ({"objects": [CUBE]}, r"part\.yaml, objects\[0\].*the id 'cube' is taken by .*main\.yaml, objects\[0\]"),
        ({"objects": [{"id": "a", "asset": {"box": 1}, "mass": -1}]}, r"^[^ ]*part\.yaml, objects\[0\]: mass"),
        ({"relatoins": []}, r"^[^ ]*part\.yaml: there is no key 'relatoins'\. Did you mean 'relations'"),
        ({"external_yaml": "main.yaml"}, r"part\.yaml, external_yaml: includes do not nest"),
    ],
)
def test_a_fault_in_an_include_names_that_file(tmp_path, included, message):
    saved(tmp_path / "part.yaml", included)
    with pytest.raises(InputError, match=message):
        read_spec(saved(tmp_path / "main.yaml", spec(external_yaml="part.yaml")))


def test_an_include_must_be_another_file(tmp_path):
    with pytest.raises(InputError, match="part of this spec already"):
        read_spec(saved(tmp_path / "main.yaml", spec(external_yaml="main.yaml")))
    with pytest.raises(MissingFileError, match=r"external_yaml\[0\]: .*mian\.yaml does not exist"):
        read_spec(saved(tmp_path / "main.yaml", spec(external_yaml=["mian.yaml"])))


def test_all_that_is_unused_is_in_one_warning_and_the_rest_applies():
    override = {"decimation": 4, "sim": {"dt": 0.002, "physics": {"solver": 1}}, "viewer": {"eye": [1, 2, 3]}}
    source = spec(
        embodiment=ARM | {"params": {"enable_cameras": False}},
        objects=[{"id": "sun", "registry_name": "light", "params": {"intensity": 5}}],
        env_cfg_override=override,
        default_physics_backend="newton",
        cli_override_specs=[{"arg": "object"}],
    )
    with pytest.warns(SimtakeWarning) as caught:
        read = read_spec(source)
    assert [str(each.message) for each in caught] == [
        "The spec: these have no effect in simtake: the light 'sun', franka.params.enable_cameras, "
        "env_cfg_override.sim.physics.solver, default_physics_backend, cli_override_specs."
    ]
    assert (read.timestep, read.decimation, read.viewer) == (0.002, 4, ((1, 2, 3), (0, 0, 0)))
    assert ([asset.key for asset in read.assets], read.unrecordable) == (["table", "robot"], ())


def cube(**params):
    return {"objects": [CUBE | {"params": params}]}


@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
@pytest.mark.parametrize(
    ("keys", "cause", "x"),
    [
        ({"objects": [], "object_sets": [{"id": "cube", "members": ["cube", "mug"]}]}, "object set", None),
        ({"relations": [{"kind": "random_around_solution", "subject": "cube"}]}, "random_around_solution", None),
        (cube(initial_pose={"position_xyz_min": [1, 0, 0], "position_xyz_max": [2, 0, 0]}), "randomised", 1.5),
        (cube(initial_pose={"poses": [{"position_xyz": [3, 0, 0]}, {}]}), "each environment", 3),
        (cube(initial_velocity={"linear_xyz": [1, 0, 0]}), "initial_velocity", None),
        (cube(reset_pose=False), "reset_pose", None),
    ],
)
def test_what_a_layout_cannot_hold_is_named(keys, cause, x):
    read = read_spec(spec(**keys))
    (sentence,) = read.unrecordable
    assert sentence.startswith("'cube'") and cause in sentence
    assert (read.assets[1].source, read.assets[1].pose) == (BuiltinSource("cube"), x and Pose((x, 0, 0)))


def test_a_spec_in_memory_takes_python_values_and_is_left_as_it_was():
    source = spec(**cube(initial_pose=Pose((1, 2, 3)), scale=np.array([1.0, 2, 3]), initial_velocity={}))
    before = repr(source)
    with warnings.catch_warnings(action="error"):
        read = read_spec(source)
    assert (read.assets[1].pose, read.assets[1].scale) == (Pose((1, 2, 3)), (1, 2, 3))
    assert (repr(source), read.files, read.unrecordable) == (before, (), ())
    assert one(asset=Path(__file__)).source == FileSource(Path(__file__))


def thing(**keys):
    return {"objects": [{"id": "thing", **keys}]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"background": None}, "'background' is missing"),
        ({"objects": {"id": "a"}}, "objects: it must be a list"),
        ({"objects": [None]}, r"objects\[0\]: the key 'id' is missing"),
        ({"objects": [CUBE, CUBE]}, "the id 'cube' is taken"),
        ({"objects": [CUBE | {"id": "table"}]}, "would call it 'table', as they call The spec, background"),
        (thing(), "either `asset`"),
        (thing(asset={"box": 1}, registry_name="cube"), "either `asset`"),
        (thing(asset={"bx": 1}), "Did you mean 'box'"),
        (thing(asset={"box": 1, "sphere": 1}), "give one shape"),
        (thing(asset={"box": [1, 0, 1]}), r"asset: box\[1\]: it must be greater than 0"),
        (thing(asset={"box": 2e6}), r"from 1e-6 to 1,000,000 \(SPEC_SIZE\), not 2e\+06"),
        (thing(asset={"sphere": [1, 2, 1]}), "give its diameter"),
        (thing(asset={"cylinder": 1}), r"give \[diameter, height\]"),
        (thing(asset={"capsule": [2, 1]}), "more than its diameter"),
        (thing(asset=3), "must be the path of a file"),
        (thing(asset="omniverse://library/jar.usd"), "is not downloaded"),
        (thing(asset={"box": 1}, mass=1, params={"mass": 2}), "mass is given both"),
        (cube(scael=2), r"objects\[0\]\.params: there is no key 'scael'\. Did you mean 'scale'"),
        (cube(scale=True), "scale"),
        (cube(colour=[255, 0, 0]), r"colour\[0\]: it must be less than or equal to 1"),
        (cube(initial_pose=[1, 2, 3]), "write it as {position_xyz"),
        (cube(initial_pose={"rotation_xyzw": [0, 0, 1, 1]}), "initial_pose: rotation_xyzw must be a unit"),
        (cube(initial_pose={"rotation_wxyz": [1, 0, 0, 0]}), "Did you mean 'rotation_xyzw'"),
        ({"relations": [{"kind": "on", "subject": "cub", "reference": "desk"}]}, "subject: .*Did you mean 'cube'"),
        ({"relations": [{"kind": "on", "subject": "cube", "reference": "dsk"}]}, "reference: .*Did you mean 'desk'"),
        ({"relations": [{"kind": "nxt_to", "subject": "cube"}]}, r"relations\[0\]: .*Did you mean 'next_to'"),
        ({"object_references": [{"id": "a", "parent_id": "dsk", "prim_path": "a"}]}, "parent_id: .*mean 'desk'"),
        ({"task": {"subtasks": [PICK, PICK]}}, "an atomic task has one subtask, not 2"),
        ({"task": {"composition": "parallel", "subtasks": [PICK]}}, "two or more subtasks, not 1"),
        ({"task": {"subtasks": [{"kind": "PickAndPlaceTask"}]}}, "needs pick_up_object and destination_location"),
        ({"task": {"subtasks": [PICK]}, "objects": [CUBE]}, "destination_location: the scene has no id 'bin'"),
        ({"placer_params": {"random_yaw": True}}, "placer_params: .*Did you mean 'random_yaw_init'"),
        ({"env_cfg_override": {"sim": {"dt": 0}}}, "sim: dt: it must be greater than or equal to"),
    ],
)
def test_a_bad_spec_is_refused_with_its_place_and_cause(keys, message):
    with pytest.raises(InputError, match=message):
        read_spec(spec(**keys))


def test_all_missing_registry_names_are_listed_at_once():
    names = ["hamer", *(f"part_{index}" for index in range(12))]
    objects = [{"id": name, "registry_name": name} for name in names]
    with pytest.raises(InputError, match=r"'hamer' \(did you mean 'hammer'\?\).*assets=") as caught:
        read_spec(spec(objects=objects, object_sets=[{"id": "set", "members": ["cube", "second_member"]}]))
    assert all(repr(name) in str(caught.value) for name in [*names, "second_member"])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"registry_name": "hamer"}, "'hamer' is not a built-in asset. Did you mean 'hammer'"),
        ({"asset": {"box": 1}, "mas": 1}, "Did you mean 'mass'"),
        ({"asset": {"box": 1}, "initial_pose": {"rpy_max": [0, 0, 1]}}, "one fixed pose"),
        (None, "must hold `key: value` pairs"),
    ],
)
def test_a_bad_registry_entry_is_refused_by_name(entry, message):
    with pytest.raises(InputError, match=f"The registry, jar.*{message}"):
        one({"jar": entry}, registry_name="jar")
