import pytest
from pxr import Usd, UsdGeom

from simtake.episodes import target_discovery as discovery

from episode_scenes import fresh_stage, scene_file


def test_links_are_not_loose_bodies_even_when_the_root_is_a_joint(shared):
    stage = Usd.Stage.Open(str(shared / "episodes/arm_and_box.usda"))
    found = ({"root_joint": "/World/Arm/root_joint"}, {"Box": "/World/Box"})
    assert discovery.discover_all_under("/World", stage=stage) == found
    assert (
        len(discovery.discover_rigid_bodies_under("/World", stage=stage, exclude_articulation_descendants=False)) == 5
    )


def test_the_options_choose_among_transforms(tmp_path):
    stage = fresh_stage(scene_file(tmp_path))

    def names(**options):
        return list(discovery.discover_xforms_under("/World", stage=stage, **options))

    assert names() == ["box", "rig", "base", "hand"]
    assert names(max_depth=1, excluded_types=()) == ["lamp", "box", "rig"]
    assert names(include_articulations=True, include_rigid_bodies=False) == ["rig", "arm"]
    assert names(exclude_articulation_descendants=True, name_predicate=lambda name: name != "rig") == ["box"]
    assert list(discovery.discover_all_under("/World", stage=stage, include_loose_xforms=True)[1]) == ["box", "rig"]


def test_names_are_plain_and_distinct_in_the_order_of_the_walk():
    stage = Usd.Stage.CreateInMemory()
    for path in ("/W/a/cube", "/W/b/cube", "/W/_1st_", "/W/__"):
        UsdGeom.Xform.Define(stage, path)
    expected = {"prim": "/W/__", "_1st": "/W/_1st_", "cube": "/W/b/cube", "cube_1": "/W/a/cube"}
    assert discovery.discover_xforms_under("/W", stage=stage) == expected


@pytest.mark.parametrize("root", ["/Nowhere/deeper", "not a path", "World"])
def test_a_bad_root_is_a_value_error(tmp_path, root):
    with pytest.raises(ValueError, match=root):
        discovery.discover_articulations_under(root, stage=fresh_stage(scene_file(tmp_path)))
