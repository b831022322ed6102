import mujoco
import numpy as np

from simtake.physics import geoms
from simtake.physics.kinematics import body_poses

MODEL = """
<mujoco>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <body name="arm" pos="0 0 1">
      <joint axis="0 0 1"/>
      <geom name="visual" size="0.1"/>
      <geom name="masked" size="0.1" conaffinity="2"/>
      <body name="tip" pos="1 0 0"><geom name="paired" type="capsule" size="0.1 0.2"/></body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="paired"/></contact>
</mujoco>"""


def test_a_geom_that_collides_only_through_a_pair_counts():
    model = mujoco.MjModel.from_xml_string(MODEL)
    assert geoms.collides(model).tolist() == [True, False, True, True]
    assert geoms.colliders(model, model.body("arm").id) == (model.geom("masked").id, model.geom("paired").id)
    assert geoms.body_colliders(model, [model.body("tip").id]) == [model.geom("paired").id]


def test_world_points_follow_the_geom():
    model = mujoco.MjModel.from_xml_string(MODEL)
    data = mujoco.MjData(model)
    data.qpos = np.pi / 2
    mujoco.mj_kinematics(model, data)
    for tessellate in (None, lambda primitive: primitive.circle_points(4)):
        points = geoms.world_points(model, data, model.geom("paired").id, tessellate)
        np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [[-0.1, 0.9, 0.7], [0.1, 1.1, 1.3]])


def test_body_poses_swing_a_tip_round_its_hinge():
    positions, wxyzs = body_poses(mujoco.MjModel.from_xml_string(MODEL), np.array([[0], [np.pi]]), [2])
    np.testing.assert_allclose(positions[:, 0], [[1, 0, 1], [-1, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(wxyzs[:, 0], [[1, 0, 0, 0], [0, 0, 0, 1]], atol=1e-12)
