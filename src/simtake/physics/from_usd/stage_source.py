"""A stage as the importer reads it: at its first time code, in metres and kilograms, with Z up.

Frames are (4, 4) matrices, as in `geometry.transforms`. Attributes are read by name, since usd-core knows none of
the PhysX, Newton and MuJoCo schemas.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.geometry import transforms
from simtake.usd.stages import composition_problems, open_stage, units_of

UNLIMITED = 1e30
"""Beyond this a limit is none: stages write the largest float where they mean infinity."""


class PhysicsStage:
    """An open stage, and the features of it that the model has had to leave out so far.

    Attributes:
        prims: Every active prim, parents first, with those inside instances.
        bodies: The rigid bodies among `prims`.
        scene: The first physics scene, if there is one.
        metres: The stage's unit of length.
        kilograms: The stage's unit of mass.
        to_world: From the stage's coordinates to the model's.
    """

    def __init__(self, file: Path, stage: Usd.Stage | None = None) -> None:
        self.file = file
        self.stage = stage or open_stage(file)
        if problems := composition_problems(self.stage):
            raise InputError(f"Cannot simulate {file}, since part of it is not there. {' '.join(problems[:5])}")
        units = units_of(self.stage)
        self.metres, self.kilograms = units.meters_per_unit, UsdPhysics.GetStageKilogramsPerUnit(self.stage)
        if not 0 < self.kilograms < np.inf:
            raise InputError(f"Cannot simulate {file}: its kilogramsPerUnit must be positive, not {self.kilograms:g}.")
        self.to_world = np.eye(4)
        self.to_world[:3, :3] = units.positions_from_stage(np.eye(3))
        self.code = self.stage.GetStartTimeCode()
        self._cache = UsdGeom.XformCache(self.code)
        self._frames: dict[Usd.Prim | None, np.ndarray] = {None: np.eye(4)}
        self._losses: dict[str, dict[str, None]] = defaultdict(dict)
        self.prims: list[Usd.Prim] = []
        self._owners: dict[Usd.Prim, Usd.Prim | None] = {}
        walk = iter(self.stage.Traverse(Usd.TraverseInstanceProxies()))
        for prim in walk:
            self.prims.append(prim)
            is_body = prim.HasAPI(UsdPhysics.RigidBodyAPI)
            self._owners[prim] = prim if is_body else self._owners.get(prim.GetParent())
            if prim.IsA(UsdGeom.PointInstancer):
                walk.PruneChildren()
        self.bodies = [prim for prim in self.prims if self._owners[prim] == prim]
        self.scene = next((prim for prim in self.prims if prim.IsA(UsdPhysics.Scene)), None)

    def owner(self, prim: Usd.Prim) -> Usd.Prim | None:
        """The rigid body that a prim is, or is part of. None is the world."""
        return self._owners.get(prim)

    def is_dynamic(self, body: Usd.Prim | None) -> bool:
        return body is not None and self.get(body, "physics:rigidBodyEnabled") and not self.is_kinematic(body)

    def is_kinematic(self, body: Usd.Prim) -> bool:
        return bool(self.get(body, "physics:rigidBodyEnabled") and self.get(body, "physics:kinematicEnabled"))

    def is_drawn(self, prim: Usd.Prim) -> bool:
        """Whether a prim is visible, and has the default or the render purpose."""
        imageable = UsdGeom.Imageable(prim)
        is_visible = imageable.ComputeVisibility(self.code) != "invisible"
        return is_visible and imageable.ComputePurpose() in ("default", "render")

    def get(self, prim: Usd.Prim | None, name: str, default: Any = None) -> Any:
        """An attribute's value, else its schema's fallback, else `default`."""
        attribute = prim and prim.GetAttribute(name)
        value = attribute.Get(self.code) if attribute else None
        if isinstance(value, float) and np.isnan(value):
            raise self.error(prim, f"has NaN as its {name}")
        return default if value is None else value

    def vector(self, prim: Usd.Prim, name: str) -> np.ndarray:
        """Three finite numbers; zeros if there is no such attribute."""
        values = np.array(self.get(prim, name, (0, 0, 0)), float)
        if not np.isfinite(values).all():
            raise self.error(prim, f"has NaN or infinity in its {name}")
        return values

    def axis(self, prim: Usd.Prim, name: str) -> int:
        """0, 1 or 2 for an attribute that is X, Y or Z."""
        if (axis := self.get(prim, name)) not in ("X", "Y", "Z"):
            raise self.error(prim, f"has the {name} {axis!r}, which is not X, Y or Z")
        return "XYZ".index(axis)

    def rotation(self, prim: Usd.Prim, name: str) -> np.ndarray | None:
        """A quaternion attribute as a 3x3 matrix. None if it is absent or zero, which means unset."""
        quaternion = self.get(prim, name)
        if quaternion is None or not quaternion.GetLength() > 1e-6:
            return None
        return transforms.rotation_matrices(transforms.normalized(np.array([quaternion.real, *quaternion.imaginary])))

    def targets(self, prim: Usd.Prim, name: str) -> list[Usd.Prim]:
        """The prims that a relationship names, all of which must exist."""
        relationship = prim.GetRelationship(name)
        found = []
        for path in relationship.GetTargets() if relationship else ():
            target = self.stage.GetPrimAtPath(path)
            if not target or not target.IsActive() or not target.IsDefined():
                raise self.error(prim, f"names {path} as its {name}, but the stage has no such active prim")
            found.append(target)
        return found

    def matrix(self, prim: Usd.Prim) -> np.ndarray:
        """From a prim's own coordinates to the model's world, scale included."""
        matrix = np.array(self._cache.GetLocalToWorldTransform(prim))
        if not np.isfinite(matrix).all():
            raise self.error(prim, "has NaN or infinity in its transform")
        return matrix @ self.to_world

    def frame(self, prim: Usd.Prim | None) -> np.ndarray:
        """A prim's rigid pose in the world."""
        if prim not in self._frames:
            self._frames[prim] = transforms.matrices(*transforms.decompose(self.matrix(prim))[:2])
        return self._frames[prim].copy()

    def unit(self, angular: bool) -> tuple[float, float]:
        """In SI, the stage's units of a joint's position and of its effort."""
        if angular:
            return np.pi / 180, self.kilograms * self.metres**2
        return self.metres, self.kilograms * self.metres

    def error(self, prim: Usd.Prim, cause: str) -> InputError:
        return InputError(f"Cannot simulate {self.file}: {prim.GetPath()} {cause}.")

    def lose(self, what: str, prim: Usd.Prim, detail: str = "") -> None:
        """Note that the model differs from the stage. `what` is the same for all the prims of one warning."""
        self._losses[what][f"{prim.GetPath()}{detail}"] = None

    def warn_of_losses(self) -> None:
        for what, paths in self._losses.items():
            warn(f"{self.file}: {what}: {listing(paths, 4)}.")


def schemas(prim: Usd.Prim) -> list[str]:
    """The API schemas on a prim, also those that usd-core does not know."""
    return list(prim.GetPrimTypeInfo().GetAppliedAPISchemas())


def is_animated(prim: Usd.Prim) -> bool:
    """Whether a prim's transform, or that of one above it, changes with time."""
    xformable = UsdGeom.Xformable(prim)
    if xformable and xformable.TransformMightBeTimeVarying():
        return True
    return not (prim.IsPseudoRoot() or (xformable and xformable.GetResetXformStack())) and is_animated(prim.GetParent())


def short_names(prims: Iterable[Usd.Prim]) -> dict[Usd.Prim, str]:
    """Each prim's name where no other has it, else its path. MuJoCo keeps `world` for itself."""
    names = {prim: prim.GetName() for prim in prims}
    counts = Counter([*names.values(), "world"])
    return {prim: name if counts[name] == 1 else str(prim.GetPath()) for prim, name in names.items()}


def pose_fields(frame: np.ndarray, parent: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """A rigid frame, seen from `parent`, as the `pos` and `quat` of an element."""
    local = frame if parent is None else frame @ np.linalg.inv(parent)
    return {"pos": local[3, :3], "quat": transforms.wxyzs_of(local[:3, :3])}
