"""The `placer_params` of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from simtake.config.validation import Settings, Word
from simtake.core.diagnostics import warn
from simtake.core.errors import listing, suggestion
from simtake.layouts.placement.relations import Length, Positive

CHECKS = (
    "on_relation",
    "clutter_on_relation",
    "inside",
    "next_to",
    "not_next_to",
    "align_with",
    "at_position",
    "position_limits_box",
    "position_limits_cylindrical",
    "within_reach",
    "face_to",
    "no_overlap",
    "ik_reachable",
)
"""Every check that runs before physics."""

Count = Annotated[int, Field(ge=1)]


class SolverParams(Settings):
    """Only `clearance_m` applies. The rest tune a gradient descent, and warn when they are set."""

    clearance_m: Length = 0.01
    """The least gap between two objects."""
    max_iters: Count = 600
    lr: Positive = 0.01
    convergence_threshold: Length = 1e-4
    collision_mode: Annotated[Literal["bbox", "mesh"], Word] = "bbox"
    num_spheres: Count = 30

    @model_validator(mode="after")
    def _warn_of_unused(self) -> Self:
        used = {"clearance_m", "collision_mode"} if self.collision_mode == "bbox" else {"clearance_m"}
        if unused := sorted(self.model_fields_set - used):
            warn(
                f"These placer_params.solver_params have no effect: {listing(unused)}. "
                "The solver draws poses and tests their oriented boxes; it has no gradient descent and no mesh mode."
            )
        return self


class PlacerParams(Settings):
    """How layouts are solved, checked and queued."""

    max_placement_attempts: Count = 10
    """How often a layout is started afresh, and how many batches a pool solves, before giving up."""
    min_unique_layouts_per_env: Count = 5
    random_yaw_init: bool = False
    on_relation_z_tolerance_m: Length = 0.005
    placement_seed: Annotated[int, Field(ge=0)] | None = None
    enabled_checks: tuple[str, ...] | None = None
    """The checks that run. None is all of them."""
    required_checks: tuple[str, ...] | None = None
    """The checks that must pass. None is all that run."""
    resolve_on_reset: bool = True
    allow_best_loss_fallbacks: bool = False
    solver_params: SolverParams = Field(default_factory=SolverParams)

    @field_validator("enabled_checks", "required_checks")
    @classmethod
    def _known_checks(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name.lower() not in CHECKS:
                raise ValueError(f"there is no check {name!r}. {suggestion(name, CHECKS)}")
        return names and tuple(name.lower() for name in names)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if idle := [name for name in self.required_checks or () if name not in self.enabled]:
            raise ValueError(f"required_checks names {listing(idle)}, which enabled_checks leaves out")
        if self.allow_best_loss_fallbacks:
            warn("placer_params.allow_best_loss_fallbacks has no effect: an invalid layout is never handed out.")
        return self

    @property
    def enabled(self) -> tuple[str, ...]:
        """The names of the checks that are switched on."""
        return tuple(name for name in CHECKS if self.enabled_checks is None or name in self.enabled_checks)
