"""Drawing pieces with OpenGL, under one sun and a plain sky."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simtake.core import poses
from simtake.core.poses import aimed
from simtake.render import gl
from simtake.render.buffers import SHADOW_SIDE, Canvas, Mesh, Textures
from simtake.render.cameras import View, orthographic
from simtake.render.contexts import NoGraphicsError, open_context
from simtake.render.scenery import Piece
from simtake.render.shaders import MAPS, Program
from simtake.render.survey import Survey
from simtake.usd.display.shapes import Look

_SUN = poses.rotation_matrices(aimed(-5.0, 56.0))


class _Stroke(NamedTuple):
    """One group of a piece's triangles."""

    piece: Piece
    mesh: Mesh
    group: int
    look: Look
    matrices: np.ndarray
    """The piece's, measured from the eye."""

    @property
    def is_translucent(self) -> bool:
        look = self.look
        return not look.get("cutoff") and (self.opacity < 1 or "faded" in look or "opacity" in look.get("maps", ()))

    @property
    def opacity(self) -> float:
        return self.look.get("opacity", 1.0)


class Painter:
    """Owns a context, and draws one scene's pieces with it."""

    def __init__(self, size: tuple[int, int], images: Sequence[np.ndarray]) -> None:
        self._context, self._gl = open_context()
        self._textures = Textures(self._gl, images)
        self._meshes: dict[int, Mesh] = {}
        self._programs: dict[tuple[str, ...], Program] = {}
        self._matrices: dict[str, np.ndarray] = {}
        self._sun = np.zeros(4, np.float32)
        self._using: Program | None = None
        try:
            with self._context.current():
                self._canvas = Canvas(self._gl, size)
                self._no_mesh = self._gl.new("VertexArrays")
                self._gl.BlendFunc(gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA)
                self._gl.PolygonOffset(1.5, 4)
                self._gl.Enable(gl.DEPTH_TEST)
                self._gl.DepthFunc(gl.LEQUAL)
        except BaseException:
            self.close()
            raise

    def paint(self, pieces: Sequence[Piece], view: View, survey: Survey) -> np.ndarray:
        """An (H, W, 3) picture. OpenGL has only float32, so it is given every position as measured from the eye."""
        eye = view.pose[3, :3]
        to_world = poses.matrices(eye, poses.IDENTITY_WXYZ)
        try:
            with self._context.current():
                strokes = self._strokes(pieces, eye)
                sun, texel = _sunlight(survey)
                self._sun[:] = (*_SUN[2], texel)
                clip, sun_clip = to_world @ view.clip, to_world @ sun.clip
                self._cast_shadows(strokes, sun_clip)
                self._look(clip=clip, unclip=np.linalg.inv(clip), sunClip=sun_clip)
                self._draw(strokes, eye)
                return self._canvas.read()
        except OSError as error:
            raise NoGraphicsError(f"Cannot draw: {error}. Set MUJOCO_GL, so that all use one library.") from None

    def close(self) -> None:
        self._context.close()

    def _strokes(self, pieces: Sequence[Piece], eye: np.ndarray) -> list[_Stroke]:
        """Send the meshes that are new, and let go of those that are no longer shown, such as a cloth's last shape."""
        shown = {id(piece.geometry): piece.geometry for piece in pieces}
        for key in self._meshes.keys() - shown.keys():
            self._meshes.pop(key).delete()
        self._meshes |= {key: Mesh(self._gl, shown[key]) for key in shown.keys() - self._meshes.keys()}
        from_world = poses.matrices(-eye, poses.IDENTITY_WXYZ)
        return [
            _Stroke(piece, mesh, group, look, matrices)
            for piece in pieces
            for mesh, matrices in [(self._meshes[id(piece.geometry)], piece.matrices @ from_world)]
            for group, (count, look) in enumerate(zip(mesh.groups, piece.looks, strict=False))
            if count and look.get("opacity", 1) > 0
        ]

    def _cast_shadows(self, strokes: Sequence[_Stroke], sun_clip: np.ndarray) -> None:
        self._canvas.start(shadows=True)
        self._look(clip=sun_clip)
        self._use(("DEPTH",))
        self._gl.Enable(gl.POLYGON_OFFSET_FILL)
        for stroke in strokes:
            if stroke.opacity > 0.5 and not (stroke.piece.shadowless or stroke.piece.endless):
                stroke.mesh.draw(stroke.group, stroke.matrices, outside_only=True)
        self._gl.Disable(gl.POLYGON_OFFSET_FILL)

    def _draw(self, strokes: Sequence[_Stroke], eye: np.ndarray) -> None:
        self._canvas.start(shadows=False)
        for stroke in strokes:
            if not stroke.is_translucent:
                self._shade(stroke)
        self._use(("SKY",))
        self._gl.BindVertexArray(self._no_mesh)
        self._gl.DrawArrays(gl.TRIANGLES, 0, 3)
        self._gl.Enable(gl.BLEND)
        self._gl.DepthMask(0)
        translucent = (stroke for stroke in strokes if stroke.is_translucent)
        for stroke in sorted(translucent, key=lambda each: -np.linalg.norm(each.piece.corners.mean(axis=(0, 1)) - eye)):
            self._shade(stroke)
        self._gl.Disable(gl.BLEND)

    def _shade(self, stroke: _Stroke) -> None:
        piece, look, maps = stroke.piece, stroke.look, stroke.look.get("maps", {})
        features = [name for name in MAPS if name in maps] + [name for name in ("cutoff", "grid") if look.get(name)]
        features += ["painted"] * ("colors" in piece.geometry and ("painted" in look or "faded" in look))
        program = self._use(tuple(name.upper() for name in features + ["endless"] * piece.endless))
        rows = np.zeros((10, 4), np.float32)
        rows[:2] = (*look["color"], stroke.opacity), (*look.get("emissive", (0, 0, 0)), look.get("cutoff", 0))
        for column, (name, usual) in enumerate((("roughness", 0.55), ("metalness", 0.0))):
            rows[2, column] = look.get(name, usual) * (self._textures.mean(maps[name]) if name in maps else 1)
        if piece.endless:
            points = piece.geometry["positions"]
            rows[3] = *(points.min(axis=0) + points.max(axis=0)) / 2, np.median(np.ptp(points, axis=0)) / 2
        for unit, name in enumerate(MAPS):
            if name in maps:
                self._textures.bind(1 + unit, maps[name])
                rows.reshape(-1)[16 + 8 * unit :][:6] = maps[name]["transform"]
        self._gl.Uniform4fv(program.places["look"], len(rows), rows.ctypes.data)
        # A camera may be inside a link and see out of it, or inside a room and see its walls.
        stroke.mesh.draw(stroke.group, stroke.matrices, outside_only=piece.lively)

    def _look(self, **matrices: np.ndarray) -> None:
        self._matrices = {name: np.ascontiguousarray(matrix, np.float32) for name, matrix in matrices.items()}
        self._using = None

    def _use(self, features: tuple[str, ...]) -> Program:
        if features not in self._programs:
            self._programs[features] = Program(self._gl, features)
        if (program := self._programs[features]) is not self._using:
            self._using = program
            self._gl.UseProgram(program.name)
            self._gl.Uniform4fv(program.places["sunlight"], 1, self._sun.ctypes.data)
            for name, matrix in self._matrices.items():
                self._gl.UniformMatrix4fv(program.places[name], 1, 0, matrix.ctypes.data)
        return program


def _sunlight(survey: Survey) -> tuple[View, float]:
    """The sun's view of the subject, and the metres that one texel of it covers."""
    reach = 1.3 * survey.radius
    pose = np.eye(4)
    pose[:3, :3], pose[3, :3] = _SUN, survey.centre
    return orthographic(pose, np.full(2, reach), -reach, 2 * reach, (0.0, 0.0)), 2 * reach / SHADOW_SIDE
