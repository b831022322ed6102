"""Edits by field and element name, held to the compiled models' own bytes."""

import copy
import json

import mujoco
import numpy as np
import pytest

from simtake import SimtakeError
from simtake.core.edit_series import merged
from simtake.physics.model_edits import ModelEditor, differing, fields, read_field, write_field

PARTS = [
    '<body name="cart"><joint name="rail" type="slide"/><geom size="0.1" material="paint"/><site name="tip"/></body>',
    '<body name="ball"><freejoint name="free"/><geom name="ball" size="0.2"/><camera name="eye"/><light/></body>',
]
SCENE = """<mujoco><asset><hfield name="hills" nrow="20" ncol="20" size="1 1 1 1"/>
    <texture name="grid" type="2d" builtin="checker" width="16" height="16"/><material name="paint" texture="grid"/>
    <mesh name="wedge" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset><worldbody><geom type="hfield" hfield="hills"/>
    <geom name="wedge" type="mesh" mesh="wedge"/>{}</worldbody><actuator><motor name="drive" joint="rail"/></actuator>
    </mujoco>"""


def compiled(order=1):
    return mujoco.MjModel.from_xml_string(SCENE.format("".join(PARTS[::order])))


def test_every_number_of_a_model_survives_json():
    base, edited, rng = compiled(), compiled(), np.random.default_rng(0)
    changed = [name for name in fields() if (now := read_field(base, name)).size and now.dtype.kind in "fu"]
    changed = [name for name in changed if not name.endswith(("sameframe", "simple"))]
    for name in changed:
        now = read_field(edited, name)
        write_field(edited, name, np.asarray(now + rng.uniform(1, 2, now.shape), now.dtype))
    edits = ModelEditor(edited).differences_from(base)
    assert sorted(edits) == sorted(changed) and {"tex_data", "opt.gravity", "vis.headlight.ambient"} < set(edits)
    assert ModelEditor(base).apply(json.loads(json.dumps(edits))) == [] and differing(base, edited) == []


def test_edits_follow_names_into_a_model_of_another_order():
    edited, swapped = compiled(), compiled(-1)
    edited.geom("ball").size[0], edited.dof_damping[0], edited.geom(2).rgba[0], edited.opt.timestep = 0.3, 5, 0.25, 0.01
    edits = ModelEditor(edited).differences_from(compiled())
    assert edits == {
        "dof_damping": {"rail": [5]},
        "geom_rgba": {"unnamed on cart": [0.25, 0.5, 0.5, 1]},
        "geom_size": {"ball": [0.3, 0, 0]},
        "opt.timestep": {"": [0.01]},
    }
    editor, before = ModelEditor(swapped), copy.copy(swapped)
    undo = editor.values_at(edits)
    assert editor.apply(merged([{"geom_size": {"gone": [1, 1, 1]}, "no_field": {"": [1]}}, edits])) == [
        "geom_size",
        "no_field",
    ]
    assert (swapped.geom("ball").size[0], swapped.dof_damping[6], swapped.geom_rgba[3, 0]) == (0.3, 5, 0.25)
    editor.apply(undo)
    assert differing(swapped, before) == []


@pytest.mark.parametrize(
    "edits", [[1], {"geom_size": {"ball": ["a", 1, 1]}}, {"geom_bodyid": {"ball": [99]}}, {"tex_data": {"grid": {}}}]
)
def test_edits_that_would_break_a_model_are_refused(edits):
    with pytest.raises(SimtakeError, match="edit"):
        ModelEditor(compiled()).apply(edits)


def test_an_edit_of_a_box_beside_a_mesh_holds_none_of_the_meshs_bounding_volumes():
    xml = """<mujoco><asset><mesh name="rock" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset><worldbody>
    <body name="rock"><geom type="mesh" mesh="rock"/></body>
    <body name="box"><freejoint/><geom type="box" size="{} 1 1"/></body></worldbody></mujoco>"""
    small, large = (mujoco.MjModel.from_xml_string(xml.format(size)) for size in (1, 2))
    edits = ModelEditor(large).differences_from(small)
    assert list(edits["bvh_aabb"]) == ["body/box"] and not ModelEditor(small).apply(edits)
    assert small.bvh_aabb.tobytes() == large.bvh_aabb.tobytes()


def test_an_equality_from_a_mujoco_with_fewer_columns_still_applies():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body name="a"/></worldbody><equality><weld name="w" body1="a"/></equality></mujoco>'
    )
    rest = model.eq_data[0, 10:].tolist()
    assert not ModelEditor(model).apply({"eq_data": {"w": [2.0] * 10}})
    assert model.eq_data[0].tolist() == [2.0] * 10 + rest
