"""A list of layouts for the page, in place of episodes."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, SimtakeError
from simtake.core.file_access import Allowed, Confinement
from simtake.core.files import PathLike, existing
from simtake.core.path_case import typed_path
from simtake.geometry.pose import finite_vector
from simtake.layouts.environment import Environment
from simtake.layouts.layout import Layout
from simtake.layouts.matching import find_environment
from simtake.layouts.takes import layouts_recording, load_with_rejected
from simtake.viewer.library import Library

_NO_SCENE = "Poses are shown as markers. To see the scene, run: simtake layouts view FILE env_spec=SPEC"


class LayoutLibrary(Library):
    """Layouts in their environment; without one, on a USD `stage` or as markers. `camera` is an eye and its aim."""

    def __init__(
        self,
        layouts: Sequence[Layout],
        environment: Environment | None,
        title: str,
        camera: list[list[float]] | None = None,
        stage: Path | None = None,
    ) -> None:
        self._layouts, self._title, self._camera = layouts, title, camera
        with ExitStack() as opened:
            folder = opened.enter_context(tempfile.TemporaryDirectory(prefix="simtake-", ignore_cleanup_errors=True))
            super().__init__(layouts_recording(layouts, environment, folder, stage))
            self.close = opened.pop_all().close

    @property
    def title(self) -> str:
        return self._title

    @property
    def layout_facts(self) -> dict[str, Any]:
        rejected = [place for place, layout in enumerate(self._layouts) if layout.rejection is not None]
        return {"rejected": len(rejected), "firstRejected": next(iter(rejected), None), "camera": self._camera}

    def row(self, place: int) -> dict[str, Any]:
        layout = self._layouts[place]
        row = {"place": place, "number": place, "dropped": False}
        return row | {"layout": layout.layout_id, "rejection": layout.rejection}


def open_layouts(
    source: Sequence[Layout] | PathLike,
    scene: Environment | PathLike | None = None,
    assets: PathLike | None = None,
    eye: Any = None,
    lookat: Any = None,
    stage: PathLike | None = None,
    allow_outside: Allowed = False,
) -> LayoutLibrary:
    """Layouts, or a file and its rejected candidates. If the scene that it records cannot be had, they are markers."""
    camera = _camera(eye, lookat)
    if isinstance(source, str | os.PathLike):
        layouts, path = load_with_rejected(source), Path(source)
    elif source:
        layouts, path = list(source), None
    else:
        raise InputError("There are no layouts to show.")
    title = path.name if path else scene.name if isinstance(scene, Environment) else "layouts"
    if stage is not None:
        return LayoutLibrary(layouts, None, title, camera, existing(stage))
    try:
        if environment := _environment(path, layouts[0], scene, assets, allow_outside):
            return LayoutLibrary(layouts, environment, title, camera)
        cause = f"No environment is recorded in {title}."
    except SimtakeError as error:
        if scene or assets:
            raise
        cause = str(error)
    warn(message := f"{cause} {_NO_SCENE}")
    library = LayoutLibrary(layouts, None, title, camera)
    library.warnings.append(message)
    return library


def _environment(
    path: Path | None, layout: Layout, scene: Environment | PathLike | None, assets: PathLike | None, allowed: Allowed
) -> Environment | None:
    """A spec that the user gives is theirs. One that the file records is confined, with all that it names."""
    if path is None or scene is not None:
        return find_environment(path, layout, scene, assets)
    confinement = Confinement.of(file := path.expanduser().absolute(), allowed)
    names = map(layout.provenance.get, ("env_spec",) if assets else ("env_spec", "registry"))
    confinement.check(typed_path(file.parent, str(name)) for name in names if name)
    environment = find_environment(path, layout, None, assets)
    if environment:
        confinement.allowing(existing(assets).parent if assets else None).check(environment.files)
    return environment


def _camera(eye: Any, lookat: Any) -> list[list[float]] | None:
    if eye is None and lookat is None:
        return None
    if eye is None or lookat is None:
        raise InputError("Give both viewer_eye and viewer_lookat, or neither.")
    points = finite_vector(eye, 3, "viewer_eye"), finite_vector(lookat, 3, "viewer_lookat")
    if np.allclose(*points):
        raise InputError("viewer_eye and viewer_lookat are the same point, so there is no direction to look in.")
    return [point.tolist() for point in points]
