"""Relations and placer parameters, as people write them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simtake.config.validation import validated
from simtake.core.errors import InputError, SimtakeWarning
from simtake.layouts.placement.params import PlacerParams
from simtake.layouts.placement.relations import parse_relation


@pytest.mark.parametrize(
    ("written", "kind"), [("NextTo", "next_to"), ("NEXT_TO", "next_to"), (True, "on"), ("ClutterOn", "clutter_on")]
)
def test_a_kind_has_several_spellings(written, kind):
    assert parse_relation(written, "a", "b", None, "here").kind == kind


def test_both_spellings_of_a_box_agree():
    older = parse_relation("position_limits", "a", None, {"x_min": 0, "x_max": 1, "z_max": 2}, "here")
    newer = parse_relation("position_limits_box", "a", None, {"x_limits": [0, 1], "z_limits": [None, 2]}, "here")
    for relation in (older, newer):
        assert_array_equal(relation.limits, [[0, -np.inf, -np.inf], [1, np.inf, 2]])


@pytest.mark.parametrize(
    ("kind", "reference", "params", "message"),
    [
        ("nextto", "b", {}, "Did you mean 'next_to'"),
        ("on", "b", {"clearence_m": 0}, "Did you mean 'clearance_m'"),
        ("on", None, {}, "needs a reference"),
        ("on", "a", {}, "itself"),
        ("on", "b", {"subject": "c"}, "beside kind"),
        ("on", "b", {"clearance_m": float("nan")}, "clearance_m"),
        ("is_anchor", "b", {}, "takes no reference"),
        ("next_to", "b", {"distance_m": 0}, "distance_m"),
        ("next_to", "b", {"side": "left"}, "positive_x"),
        ("clutter_on", "b", {"spread": 1.5}, "spread"),
        ("at_position", None, {}, "at least one"),
        ("position_limits", None, {}, "at least one"),
        ("position_limits", None, {"x_limits": [1, 0]}, "must be below"),
        ("position_limits", None, {"x_limits": [0, 1], "x_min": 0}, "not both"),
        ("position_limits_cylindrical", None, {"center_x": 0, "center_y": 0}, "radius_min, radius_max or both"),
    ],
)
def test_a_bad_relation_is_refused_with_its_place(kind, reference, params, message):
    with pytest.raises(InputError, match=f"^spec.yaml: .*{message}"):
        parse_relation(kind, "a", reference, params, "spec.yaml")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"solver_params": {"lr": 0.1, "max_iters": 5}}, "no effect: lr, max_iters"),
        ({"solver_params": {"collision_mode": "MESH"}}, "no effect: collision_mode"),
        ({"allow_best_loss_fallbacks": True}, "never handed out"),
    ],
)
def test_a_parameter_that_cannot_apply_warns(params, message):
    with pytest.warns(SimtakeWarning, match=message):
        validated(PlacerParams, params, "here")


def test_a_loss_weight_warns():
    with pytest.warns(SimtakeWarning, match="relation_loss_weight has no effect"):
        parse_relation("on", "a", "b", {"relation_loss_weight": 2}, "here")


def test_the_lists_of_checks_are_checked():
    with pytest.raises(InputError, match="Did you mean 'no_overlap'"):
        validated(PlacerParams, {"enabled_checks": ["nooverlap"]}, "here")
    with pytest.raises(InputError, match="next_to, which enabled_checks leaves out"):
        validated(PlacerParams, {"enabled_checks": [], "required_checks": ["next_to"]}, "here")
