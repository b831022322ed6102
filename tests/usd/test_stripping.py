import pytest
from pxr import Sdf, Usd, UsdPhysics

from simtake.usd.bundle import flatten_stage
from simtake.usd.physics_removal import strip_physics

from support import complaints

SIMULATED = {"PhysicsArticulationRootAPI", "PhysicsRigidBodyAPI", "PhysxArticulationAPI", "PhysxRigidBodyAPI"}
STAGES = [
    "robots/usd/newton_examples/ant.usda",
    "robots/usd/newton_examples/cartpole.usda",
    "robots/usd/physx_tests/boxes_falling_on_groundplane.usda",
    "robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda",
    "robots/usd/wonik_allegro/usd_structured/allegro_left.usda",
    "baked/static_cell.usda",
    "baked/two_robots.usdc",
    "baked/usd_carry.usda",
]


def stripped(stage):
    layer = flatten_stage(stage)
    strip_physics(layer)
    return Usd.Stage.Open(layer)


def schemas(stage):
    prims = stage.Traverse(Usd.TraverseInstanceProxies())
    return {prim.GetPath(): set(prim.GetPrimTypeInfo().GetAppliedAPISchemas()) for prim in prims}


def kinds(found):
    return {complaint.split(")")[0] for complaint in found}


@pytest.mark.parametrize("name", STAGES)
def test_real_stages_lose_their_physics_and_nothing_else(shared, name):
    source = Usd.Stage.Open(str(shared / name))
    result = stripped(source)
    before = schemas(source)
    assert any(SIMULATED & each for each in before.values())
    assert schemas(result) == {path: each - SIMULATED - {"NewtonArticulationRootAPI"} for path, each in before.items()}
    for path in before:
        if source.GetPrimAtPath(path).IsA(UsdPhysics.Joint):
            assert result.GetPrimAtPath(path).GetAttribute("physics:jointEnabled").Get() is False


@pytest.mark.parametrize("name", STAGES)
def test_the_validators_object_to_nothing_new_but_that_the_disabled_joints_have_no_rigid_body(shared, name):
    before = complaints(shared / name)
    after = [each for each in complaints(stripped(shared / name)) if "JointNoEnabledRigidBody" not in each]
    assert kinds(after) <= kinds(before)
    assert len(after) <= len(before)


def test_instances_unknown_joints_and_animated_switches_are_reached():
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString("""#usda 1.0
        class "Robot" {
            def Xform "link" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysxRigidBodyAPI", "PhysicsMassAPI"]) {}
            def PhysxPhysicsGearJoint "gear" {}
            def PhysicsRevoluteJoint "hinge" {
                bool physics:jointEnabled.timeSamples = {0: true, 5: true}
                float state:angular:physics:position.timeSamples = {0: 0, 5: 30}
            }
            def SkelJointGizmo "other" {}
        }
        def "Copy" (instanceable = true; references = </Robot>) {}""")
    stage = stripped(Usd.Stage.Open(layer))
    link, gear, hinge, other = stage.GetPrimAtPath("/Copy").GetFilteredChildren(Usd.TraverseInstanceProxies())
    assert link.IsInstanceProxy()
    assert link.GetPrimTypeInfo().GetAppliedAPISchemas() == ["PhysicsMassAPI"]
    assert [joint.GetAttribute("physics:jointEnabled").Get(2) for joint in (gear, hinge)] == [False, False]
    assert hinge.GetAttribute("state:angular:physics:position").Get(5) == 30
    assert hinge.GetTypeName() == "PhysicsRevoluteJoint"
    assert not other.GetAuthoredAttributes()
