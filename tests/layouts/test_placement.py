"""Solved layouts, measured by MuJoCo and by closed forms."""

from itertools import combinations, pairwise, product

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from scipy.stats import kstest

from simtake.core.errors import InputError, SimtakeWarning
from simtake.layouts.building.from_model import environment_of
from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.placement import Placer, Pools, box_corners, check_placeable

CUBE = (0.06, 0.06, 0.06)
TOP = 0.02
YAW = {"random_yaw_init": True}
DESK = "bin keyboard book bowl mug can phone mouse marker hammer wrench clamp screwdriver".split()  # noqa: SIM905


def rule(kind, subject, reference=None, **params):
    return {"kind": kind, "subject": subject, "reference": reference, "params": params}


def on_table(*keys, **params):
    return [rule("on", key, "table", **params) for key in keys]


def scene(objects, relations, table=(1.0, 0.8, 0.04), params=None, **more):
    """Boxes by their sizes and built-ins by their names, by a table whose centre is the origin."""

    def entry(key, what):
        source = {"registry_name": what} if isinstance(what, str) else {"asset": {"box": list(what)}}
        return {"id": key, **(what if isinstance(what, dict) else source)}

    spec = {"env_name": "test", "background": entry("table", table), "placer_params": params or {}, **more}
    spec["objects"] = [entry(*item) for item in objects.items()]
    return load_environment({**spec, "relations": [rule("is_anchor", "table"), *relations]})


def at(position, size=CUBE, xyzw=(0, 0, 0, 1)):
    pose = {"position_xyz": list(position), "rotation_xyzw": list(xyzw)}
    return {"asset": {"box": list(size)}, "params": {"initial_pose": pose}}


class Solved:
    """Valid layouts, and what MuJoCo makes of them."""

    def __init__(self, environment, count=64):
        self.environment, self.placer = environment, Placer(environment)
        self.result = self.placer.solve(7, range(count))
        assert self.result.valid.all(), {name: passed.mean() for name, passed in self.result.checks.items()}

    def position(self, key):
        return self.result.positions[:, self.placer.keys.index(key)]

    def matrix(self, key):
        return Rotation.from_quat(self.result.wxyzs[:, self.placer.keys.index(key)][:, [1, 2, 3, 0]]).as_matrix()

    def corners(self, key):
        local = np.array(list(product(*self.environment.assets[key].bounds.T)))
        return self.position(key)[:, None] + np.einsum("nij,kj->nki", self.matrix(key), local)

    def states(self):
        model, data = self.environment.model, self.environment.make_data()
        for positions, wxyzs in zip(self.result.positions, self.result.wxyzs, strict=True):
            for address, place in self.addresses():
                data.qpos[address : address + 7] = *positions[place], *wxyzs[place]
            mujoco.mj_forward(model, data)
            yield data

    def addresses(self):
        model = self.environment.model
        for place, asset in enumerate(self.environment.roots.values()):
            if asset.motion == "free":
                yield model.jnt_qposadr[model.body(asset.body).jntadr[0]], place

    def distances(self, pairs):
        """(N, pairs) the least distance between the shapes of two assets, up to 5 cm."""
        model, assets = self.environment.model, self.environment.assets
        geoms = [list(product(assets[a].geoms, assets[b].geoms)) for a, b in pairs]
        return np.array(
            [
                [min(mujoco.mj_geomDistance(model, data, *pair, 0.05, None) for pair in each) for each in geoms]
                for data in self.states()
            ]
        )

    def settled(self, seconds=0.5):
        model, positions, wxyzs = self.environment.model, self.result.positions.copy(), self.result.wxyzs.copy()
        for row, data in enumerate(self.states()):
            data.qvel[:] = 0
            mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
            for address, place in self.addresses():
                positions[row, place], wxyzs[row, place] = np.split(data.qpos[address : address + 7], [3])
        return positions, wxyzs


def test_objects_on_a_table_are_inside_its_margin_at_their_clearance_and_apart():
    sizes = {"a": (0.3, 0.05, 0.04), "b": (0.2, 0.1, 0.1), "c": CUBE, "d": (0.25, 0.03, 0.02)}
    solved = Solved(scene(sizes, on_table(*sizes), (0.7, 0.6, 0.04), YAW), 200)
    for key in sizes:
        corners = solved.corners(key)
        assert (np.abs(corners[..., :2]) <= [0.3 + 2e-6, 0.25 + 2e-6]).all()
        assert_allclose(corners[..., 2].min(axis=1), TOP + 0.01, atol=1e-12)
    assert 0.01 - 1e-5 <= solved.distances(combinations(sizes, 2)).min() < 0.012


def test_a_lone_object_is_spread_evenly_in_place_and_in_yaw():
    still = Solved(scene({"a": CUBE}, on_table("a")), 2000).position("a")
    assert kstest(still[:, 0], "uniform", (-0.42, 0.84)).pvalue > 0.001
    assert kstest(still[:, 1], "uniform", (-0.32, 0.64)).pvalue > 0.001
    assert abs(np.corrcoef(still[:, 0], still[:, 1])[0, 1]) < 0.1
    turned = Solved(scene({"a": CUBE}, on_table("a"), params=YAW), 2000).matrix("a")
    assert kstest(np.arctan2(turned[:, 1, 0], turned[:, 0, 0]), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.001


def test_diagonal_rods_fit_where_their_upright_boxes_would_not():
    rods = dict.fromkeys("abc", (0.5, 0.02, 0.02))
    turns = [rule("rotate_around_solution", key, yaw_rad=np.pi / 4) for key in rods]
    solved = Solved(scene(rods, on_table(*rods) + turns, (0.6, 0.6, 0.04)))
    assert solved.distances(combinations(rods, 2)).min() >= 0.01 - 1e-5


def test_the_overlap_check_agrees_with_mujoco_for_tumbled_boxes():
    sizes = {"a": (0.3, 0.05, 0.04), "b": (0.03, 0.25, 0.06)}
    loose = [rule("position_limits", key, z_min=0.5, z_max=1.5) for key in sizes]
    solved = Solved(scene(sizes, loose, params={"solver_params": {"clearance_m": 0}}), 1500)
    rng, result = np.random.default_rng(0), solved.result
    result.positions[:] = rng.uniform(-0.08, 0.08, result.positions.shape) + np.array([0, 0, 1])
    result.wxyzs[:] = Rotation.random(3000, random_state=1).as_quat().reshape(-1, 2, 4)
    touching = [data.ncon > 0 for data in solved.states()]
    assert 0.2 < np.mean(touching) < 0.8
    assert_array_equal(~solved.placer.check(result.positions, result.wxyzs)["no_overlap"], touching)


@pytest.mark.slow
def test_a_crowded_desk_is_always_solved():
    solved = Solved(scene({key: key for key in DESK}, on_table(*DESK), (0.7, 1.0, 0.04), YAW), 100)
    assert all(data.ncon == 0 for data in solved.states())


def test_a_row_that_nearly_fills_the_table_is_solved_at_the_first_attempt():
    keys = list("abcdefgh")
    row = [rule("next_to", b, a, side="negative_x", distance_m=0.055, tolerance_m=0) for a, b in pairwise(keys)]
    solved = Solved(scene(dict.fromkeys(keys, CUBE), on_table(*keys) + row, params={"max_placement_attempts": 1}))
    for a, b in pairwise(keys):
        assert_allclose(solved.position(a) - solved.position(b), np.tile([0.115, 0, 0], (64, 1)), atol=1e-9)
    assert np.ptp(solved.position("a")[:, 1]) > 0.5


@pytest.mark.parametrize(("side", "axis", "sign"), [("positive_x", 0, 1), ("negative_y", 1, -1)])
def test_next_to_leaves_its_gap_between_turned_boxes(side, axis, sign):
    beside = rule("next_to", "b", "a", side=side, distance_m=0.08, cross_position_ratio=None)
    solved = Solved(scene({"a": (0.2, 0.1, 0.05), "b": CUBE}, [*on_table("a", "b"), beside], params=YAW))
    a, b = (sign * solved.corners(key)[..., axis] for key in "ab")
    assert_allclose(b.min(axis=1) - a.max(axis=1), 0.08, atol=0.01 + 1e-6)
    assert np.ptp((solved.position("a") - solved.position("b"))[:, 1 - axis]) > 0.1


def test_the_cross_position_ratio_slides_along_the_edge():
    beside = rule("next_to", "b", "a", side="positive_x", cross_position_ratio=1)
    solved = Solved(scene({"a": at((0, 0, 0.05), (0.1, 0.4, 0.06)), "b": CUBE}, [*on_table("b"), beside]))
    assert_allclose(solved.corners("b")[..., 1].max(axis=1), 0.2)


def test_limits_alignment_and_the_forbidden_strip():
    relations = [
        *on_table(*"abcde"),
        rule("at_position", "a", x=0.1, y=-0.1),
        rule("position_limits_box", "b", x_limits=[None, -0.2], y_min=0.1),
        rule("position_limits_cylindrical", "c", center_x=0.1, center_y=0, radius_min=0.2, radius_max=0.22),
        rule("align_with", "d", "b", axis="y", offset_m=-0.3),
        rule("not_next_to", "e", "a", side="negative_x"),
    ]
    solved = Solved(scene(dict.fromkeys("abcde", CUBE), relations), 300)
    a, b, c, d, e = map(solved.position, "abcde")
    assert_allclose(a[:, :2], np.tile([0.1, -0.1], (300, 1)))
    assert b[:, 0].max() <= -0.2 and b[:, 1].min() >= 0.1
    assert_allclose(np.hypot(c[:, 0] - 0.1, c[:, 1]), 0.21, atol=0.01 + 1e-6)
    assert_allclose(d[:, 1], b[:, 1] - 0.3)
    assert not ((e[:, 0] < 0.16 - 1e-5) & (np.abs(e[:, 1] + 0.1) < 0.12 - 1e-5)).any()
    moves = {"at_position": 0, "position_limits_box": 1, "position_limits_cylindrical": 2, "align_with": 3}
    for name, place in {**moves, "not_next_to": 4}.items():
        positions = solved.result.positions.copy()
        positions[:, place, :2] = (0, -0.1) if name != "align_with" else (0, 0.3)
        assert not solved.placer.check(positions, solved.result.wxyzs)[name].any(), name


def test_two_objects_face_each_other_while_one_is_beside_the_other():
    facing = [rule("face_to", "a", "b"), rule("face_to", "b", "a")]
    beside = rule("next_to", "b", "a", side="positive_y", distance_m=0.2, cross_position_ratio=None)
    solved = Solved(scene({"a": (0.15, 0.05, 0.05), "b": (0.1, 0.04, 0.05)}, [*on_table("a", "b"), *facing, beside]))
    for own, other in ("ab", "ba"):
        towards = solved.position(other) - solved.position(own)
        assert_allclose(solved.matrix(own)[..., 0], towards / np.linalg.norm(towards, axis=1)[:, None], atol=1e-9)


def test_what_names_no_support_may_stand_on_the_table_but_not_sink_into_it():
    relations = [rule("face_to", "a", "b"), rule("next_to", "b", "c", side="positive_y")]
    solved = Solved(scene({"a": at((0.3, 0, 0.05)), "b": CUBE, "c": at((0, 0, 0.05))}, relations), 2)
    assert_allclose(solved.result.positions[0], [[0.3, 0, 0.05], [0, 0.11, 0.05], [0, 0, 0.05]], atol=1e-12)
    assert not solved.placer.check(solved.result.positions - [0, 0, 0.01], solved.result.wxyzs)["no_overlap"].any()


def test_a_stack_stands_on_a_turned_support_that_lies_on_its_side():
    angles = {"roll_rad": np.pi / 2, "pitch_rad": 0, "yaw_rad": 0.3}
    relations = [*on_table("board"), rule("rotate_around_solution", "board", **angles)]
    relations += [rule("on", "a", "board", clearance_m=0.001, edge_margin_m=0.01)]
    solved = Solved(scene({"board": (0.4, 0.02, 0.1), "a": CUBE}, relations, params=YAW))
    assert_allclose(solved.corners("a")[..., 2].min(axis=1), TOP + 0.01 + 0.02 + 0.001)
    seen = np.einsum("nji,nkj->nki", solved.matrix("board"), solved.corners("a") - solved.position("board")[:, None])
    assert (np.abs(seen[..., [0, 2]]) <= [0.19 + 2e-6, 0.04 + 2e-6]).all()


def test_a_fixed_orientation_is_roll_then_pitch_then_yaw():
    turn = rule("rotate_around_solution", "a", roll_rad=0.2, pitch_rad=-0.4, yaw_rad=1.1)
    solved = Solved(scene({"a": CUBE}, [*on_table("a"), turn]), 1)
    assert_allclose(solved.matrix("a")[0], Rotation.from_euler("xyz", [0.2, -0.4, 1.1]).as_matrix(), atol=1e-12)
    corners = box_corners(solved.environment.assets["a"].bounds, solved.position("a"), solved.result.wxyzs[:, 0])
    assert_allclose(corners, solved.corners("a"), atol=1e-12)


def test_overlap_lets_a_large_board_lie_on_a_small_stand():
    solved = Solved(scene({"a": (0.5, 0.5, 0.02)}, on_table("a", overlap=True), (0.2, 0.2, 0.04)))
    assert np.abs(solved.position("a")[:, :2]).max() < 0.1


def test_things_inside_a_placed_bin_touch_nothing_and_stay_there():
    relations = [*on_table("bin", clearance_m=0.001), *(rule("inside", key, "bin", clearance_m=0.001) for key in "ab")]
    solved = Solved(scene({"bin": "bin", "a": (0.04, 0.04, 0.04), "b": "marker"}, relations, params=YAW), 12)
    assert_allclose(solved.distances([("a", "bin")]), 0.001, atol=5e-4)
    assert all(passed.all() for passed in solved.placer.recheck(*solved.settled()).values())


def test_clutter_is_stacked_with_its_gap_and_avoids_what_stands_on_the_table():
    heap = [rule("clutter_on", key, "table", spread=0.3, gap_m=0.02) for key in "abcdef"]
    solved = Solved(scene(dict.fromkeys("abcdefg", CUBE), [*heap, *on_table("g")]))
    corners = np.stack([solved.corners(key) for key in "abcdef"], axis=1)
    assert (np.abs(corners[..., :2]) <= [0.15 + 2e-6, 0.12 + 2e-6]).all()
    levels = (corners[..., 2].min(axis=2) - TOP - 0.01) / 0.08
    assert_allclose(levels, levels.round(), atol=1e-6)
    assert levels.max() > 0.9
    assert solved.distances(combinations("abcdefg", 2)).min() >= 0.02 - 1e-5
    apart = [np.linalg.norm((solved.position(key) - solved.position("g"))[:, :2], axis=1) for key in "abcdef"]
    assert np.min(apart) > 0.06


def test_the_legs_of_a_bench_are_obstacles_but_the_space_under_it_is_not():
    legs = "".join(f'<geom type="box" size=".03 .03 .2" pos="{x} {y} .2"/>' for x in (-0.2, 0.2) for y in (-0.2, 0.2))
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom name="ground" type="box" size=".35 .35 .01" pos="0 0 -.01"/>'
        f'<body name="bench">{legs}<geom type="box" size=".4 .4 .01" pos="0 0 .41"/></body>'
        '<body name="a" pos="2 0 0"><freejoint/><geom type="box" size=".04 .04 .04" pos=".1 0 0"/></body>'
        "</worldbody></mujoco>"
    )
    solved = Solved(environment_of(model, relations=[rule("is_anchor", "ground"), rule("on", "a", "ground")]), 300)
    assert 0.01 - 1e-5 <= solved.distances([("a", "bench")]).min() < 0.015


def test_a_part_of_a_placed_asset_is_a_support():
    top = {"id": "top", "parent_id": "cabinet", "prim_path": "top"}
    cabinet = {"registry_name": "cabinet", "motion": "free"}
    relations = [*on_table("cabinet"), rule("on", "a", "top", clearance_m=0.002)]
    solved = Solved(scene({"cabinet": cabinet, "a": CUBE}, relations, params=YAW, object_references=[top]), 16)
    assert_allclose(solved.distances([("a", "cabinet")]), 0.002, atol=1e-5)


@pytest.mark.slow
def test_a_candidate_depends_only_on_the_seed_and_its_number():
    objects = {key: key for key in DESK[:6]} | {"a": CUBE, "b": CUBE}
    relations = [*on_table(*DESK[:6]), rule("face_to", "mug", "can"), rule("next_to", "can", "book")]
    relations += [rule("clutter_on", key, "table", spread=0.5) for key in "ab"]
    placer = Placer(scene(objects, relations, (0.8, 0.8, 0.04), YAW))
    whole = placer.solve(3, range(40))
    for numbers in ([17], [39, 2, 2, 11], range(1, 40, 3)):
        some = placer.solve(3, numbers)
        assert_array_equal(some.positions, whole.positions[list(numbers)])
        assert_array_equal(some.wxyzs, whole.wxyzs[list(numbers)])
    assert not np.isin(placer.solve(4, range(8)).positions[:, 0, 0], whole.positions[:, 0, 0]).any()
    assert placer.solve(3, []).positions.shape == (0, 8, 3)


def test_an_optional_check_is_preferred_but_rejects_nothing():
    params = {"required_checks": ["on_relation"]}
    roomy = Placer(scene(dict.fromkeys("ab", CUBE), on_table(*"ab"), (0.3, 0.3, 0.04), params)).solve(0, range(50))
    tight = Placer(scene(dict.fromkeys("ab", CUBE), on_table(*"ab"), (0.2, 0.2, 0.04), params)).solve(0, range(5))
    assert roomy.checks["no_overlap"].all() and not tight.checks["no_overlap"].any()
    assert tight.valid.all() and tight.required == ("on_relation",)
    only = scene({"a": CUBE}, on_table("a"), params={"enabled_checks": ["no_overlap"]})
    assert list(Placer(only).solve(0, [0]).checks) == ["no_overlap"]


def test_marked_objects_are_drawn_where_the_arm_reaches():
    robot = {"id": "arm", "registry_name": "arm", "params": {"initial_pose": {"position_xyz": [0, 0, TOP]}}}
    marks = [rule("requires_reachability", "a"), rule("within_reach", "b", "arm", reach_scale=0.5)]
    solved = Solved(scene(dict.fromkeys("abc", CUBE), on_table(*"abc") + marks, (4, 4, 0.04), embodiment=robot), 24)
    a, b, c = (np.hypot(*solved.position(key)[:, :2].T) for key in "abc")
    assert a.max() < 1 and b.max() < 0.5 and c.max() > 1.5
    assert solved.distances([(key, "robot") for key in "abc"]).min() >= 0.01 - 1e-5
    positions = solved.result.positions.copy()
    positions[:, 0, :2] = 1.9
    assert not solved.placer.recheck(positions, solved.result.wxyzs)["ik_reachable"].any()


def test_without_an_arm_reach_is_not_checked_and_a_warning_says_so():
    with pytest.warns(SimtakeWarning, match="reach is not checked"):
        placer = Placer(scene({"a": CUBE}, [*on_table("a"), rule("requires_reachability", "a")]))
    assert "ik_reachable" not in placer.solve(0, [0]).checks


def test_the_recheck_passes_what_has_settled_and_fails_what_has_strayed():
    relations = [*on_table(*"abc"), rule("next_to", "b", "a"), rule("at_position", "c", z=TOP + 0.04)]
    solved = Solved(scene(dict.fromkeys("abcd", CUBE), [*relations, rule("clutter_on", "d", "table")]), 8)
    positions, wxyzs = solved.settled()
    assert_allclose(positions[:, :3, 2], TOP + 0.03, atol=1e-3)
    positions[0, 3] = positions[0, 0]
    positions[1, 0, 2] -= 0.5
    positions[2, 1, 0] += 0.03
    positions[3, 2] = positions[3, 0]
    positions[4, 2] = np.nan
    checks = solved.placer.recheck(positions, wxyzs)
    assert [np.flatnonzero(~checks[name]).tolist() for name in ("next_to", "no_overlap")] == [[2, 4], [3, 4]]
    assert np.flatnonzero(~checks["on_relation"]).tolist() == [1, 4]


TILTED = at((0, 0, 0.3), (0.3, 0.3, 0.02), (0.1, 0, 0, 0.99**0.5))


@pytest.mark.parametrize(
    ("objects", "relations", "message"),
    [
        ({}, [rule("on", "a", "b"), rule("next_to", "b", "a")], "cycle, a -> b -> a"),
        ({"c": TILTED}, [rule("is_anchor", "c")], "anchor 'c' is tilted by 11.5 degrees"),
        ({"c": TILTED}, [rule("on", "a", "c")], "support must be level"),
        ({"c": (0.95, 0.1, 0.1)}, on_table("c"), r"'c' is too large.*0.95 x 0.1 m.*offers 0.9 x 0.7 m"),
        ({"c": "mug", "d": (0.2, 0.2, 0.2)}, [rule("inside", "d", "c")], "'d' is too large"),
        ({}, [rule("clutter_on", "a", "table", spread=0.05)], "too large.*spread 0.05"),
        ({}, [rule("inside", "a", "b")], "'b' has no hollow"),
        ({}, [*on_table("a"), rule("at_position", "a", x=2)], "no place for 'a'.*along x"),
        ({}, [*on_table("a"), rule("position_limits", "a", z_min=1)], "no place for 'a'.*along z"),
        ({}, [*on_table(*"ab"), rule("next_to", "b", "a", side="positive_y", distance_m=0.7)], "along y"),
        ({}, [rule("clutter_on", "a", "table"), rule("clutter_on", "b", "a")], "cannot be nested"),
        ({}, [rule("clutter_on", "a", "table"), rule("at_position", "a", x=0)], "only relation"),
        ({}, [*on_table("a"), rule("on", "a", "b")], "one thing only"),
        ({}, [rule("face_to", "table", "a")], "'table' is an anchor"),
        ({}, [rule("face_to", "a", "b"), rule("face_to", "a", "table")], "2 face_to"),
        ({}, [rule("face_to", "a", "b"), rule("rotate_around_solution", "a")], "both set the orientation"),
        ({}, [rule("within_reach", "a", "b")], "must be the robot"),
    ],
)
def test_what_cannot_be_placed_is_refused_with_its_cause(objects, relations, message):
    with pytest.raises(InputError, match=message):
        scene({"a": CUBE, "b": CUBE, **objects}, relations)


def test_a_scene_needs_an_anchor():
    model = scene({"a": CUBE}, []).model
    with pytest.raises(InputError, match="no asset is an anchor"):
        check_placeable(environment_of(model, relations=on_table("a")))


def test_a_rod_that_only_fits_across_the_diagonal_is_not_refused():
    assert Solved(scene({"a": (1.0, 0.02, 0.02)}, on_table("a"), params=YAW)).corners("a")[..., 0].max() <= 0.450002


def test_each_pool_gives_fresh_layouts_whatever_the_other_environments_do():
    environment = scene(dict.fromkeys("ab", CUBE), on_table(*"ab"))
    one, four = Pools(environment, 2, seed=1), Pools(environment, 4, seed=1, layouts_per_env=2)
    others = [four.next(env)["a"] for env in (0, 3, 0)]
    layouts = [one.next(1) for _ in range(12)]
    assert layouts == [four.next(1) for _ in range(12)]
    assert len({layout["a"] for layout in layouts} | set(others)) == 15


def test_a_pool_keeps_one_layout_and_its_own_seed_if_asked_to():
    environment = scene({"a": CUBE}, on_table("a"), params={"resolve_on_reset": False, "placement_seed": 5})
    pools = Pools(environment, 2, seed=1)
    assert pools.next(0) == pools.next(0) == Pools(environment, 1, seed=2).next(0) != pools.next(1)


def test_a_pool_refuses_to_hand_out_an_invalid_layout():
    environment = scene(dict.fromkeys("ab", CUBE), on_table(*"ab"), (0.2, 0.2, 0.04), {"max_placement_attempts": 2})
    with pytest.raises(InputError, match="Of 10 tried, 10 failed no_overlap"):
        Pools(environment, 1, seed=0).next(0)


def test_a_reset_range_moves_the_solved_pose_but_not_off_the_table():
    jitter = rule("random_around_solution", "a", x_half_m=0.05, yaw_half_rad=0.2)
    pools = Pools(scene({"a": CUBE}, [*on_table("a"), rule("at_position", "a", x=0.4, y=0), jitter]), 1, seed=0)
    poses = [pools.next(0)["a"] for _ in range(40)]
    x, y, _ = np.array([pose.position for pose in poses]).T
    yaws = Rotation.from_quat([pose.xyzw for pose in poses]).as_rotvec()[:, 2]
    assert 0.35 <= x.min() < 0.37 and 0.4 < x.max() <= 0.42 and not y.any()
    assert 0.1 < np.abs(yaws).max() <= 0.2
