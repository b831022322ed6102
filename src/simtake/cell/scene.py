"""A robot cell, and what can be done with one: plan, run a cycle, export, and play back."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from simtake.cell import ik, planning
from simtake.cell.arguments import check_name, look_up
from simtake.cell.parts import MotionRequest, Segment
from simtake.cell.robot import Robot
from simtake.cell.state import State
from simtake.cell.teaching import reach, teach_grasp
from simtake.cell.trajectory import Trajectory
from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.core.take import Take
from simtake.geometry.pose import Pose

if TYPE_CHECKING:  # These need OpenUSD, which planning should not wait for, so each method imports its own.
    from simtake.cell.cycles import Sequence, SequenceTimeline


class Scene(State):
    """Robots among obstacles, in metres and radians with Z up. The arguments are those of `add_robot`.

    Attributes:
        motions: The named motions that `add_segment` has made.
        listeners: Functions that are called with each `Trajectory` that is planned and each `Take` that is played.
    """

    def __init__(
        self,
        robot: Robot | None = None,
        base_position: Any = None,
        base_quaternion: None = None,
        name: str | None = None,
        **pose: Any,
    ) -> None:
        super().__init__()
        self.motions: dict[str, MotionRequest] = {}
        self.listeners: list[Callable[[Any], None]] = []
        if robot is not None:
            self.add_robot(robot, name, base_position, base_quaternion, **pose)
        elif pose or any(each is not None for each in (base_position, base_quaternion, name)):
            raise InputError("A name and a base pose are those of the scene's first robot, so they need a robot.")

    def copy(self) -> "Scene":
        """A scene that starts as this one is and changes by itself, unheard by this one's listeners."""
        twin = super().copy()
        twin.listeners = []
        return twin

    def teach_grasp(
        self, frame: Pose | str, standoff: float = 0.0, *, link: str | None = None, robot: str | None = None
    ) -> list[float]:
        """Put the TCP link `standoff` metres back from a frame, and return the joint values."""
        return teach_grasp(self, frame, standoff, link=link, robot=robot)

    def plan(
        self,
        goal: Any,
        max_iters: int = 10_000,
        seed: int | None = None,
        broadcast: bool = True,
        robot: str | None = None,
    ) -> Trajectory:
        """A timed motion from where a robot stands to (dof,) joint values, free of collisions. The scene stays put.

        Args:
            max_iters: How many random poses to try before giving up.
            seed: Chooses among the ways there. The same seed, or none, gives the same motion every time.
            broadcast: Whether to tell the `listeners`, such as an open studio.

        Raises:
            PlanningError: The start or the goal is out of limits or in collision, or no way was found.
        """
        instance = self.instance(robot)
        segment = Segment(instance.robot.checked(goal, "The goal"), "joint")
        return self._plan(MotionRequest("", instance.name, (segment,)), max_iters, seed, broadcast)

    def plan_to_pose(
        self,
        position: Any,
        quaternion: None = None,
        link: str | None = None,
        max_iters: int = 10_000,
        seed: int | None = None,
        broadcast: bool = True,
        robot: str | None = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> Trajectory:
        """As `plan`, to joint values that IK finds for a link's world position, or whole pose."""
        goal = reach(self, ik.IkTarget.given(position, quaternion, wxyz, xyzw), link, robot)
        return self.plan(goal, max_iters, seed, broadcast, robot)

    def add_segment(
        self,
        motion: str,
        goal: Any = None,
        kind: Literal["joint", "cartesian_line"] = "joint",
        *,
        robot: str | None = None,
    ) -> None:
        """Append a move to a named motion, which the first one creates.

        Args:
            goal: Joint values; by default those that the robot has now.
            kind: `joint` goes by any free way, and `cartesian_line` keeps the TCP link on a straight line.
        """
        check_name(motion, "a motion")
        if kind not in ("joint", "cartesian_line"):
            raise InputError(f"A segment's kind is 'joint' or 'cartesian_line', not {kind!r}.")
        before = self.motions.get(motion)
        instance = self.instance(before.robot if before and robot is None else robot)
        if before and before.robot != instance.name:
            raise InputError(f"Motion {motion!r} is for {before.robot!r}, so {instance.name!r} needs another.")
        segment = Segment(instance.robot.checked(instance.q if goal is None else goal, "The goal"), kind)
        self.motions[motion] = MotionRequest(motion, instance.name, (*(before.segments if before else ()), segment))

    def plan_motion(
        self, motion: str, seed: int | None = None, broadcast: bool = True, *, max_iters: int = 10_000
    ) -> Trajectory:
        """As `plan`, through the goals of a named motion, stopping at each."""
        return self._plan(look_up(self.motions, motion, "motion"), max_iters, seed, broadcast)

    def to_take(self, fps: float | None = None) -> Take:
        """The cell as it stands, as a take of one frame."""
        from simtake.cell.export import cell_take

        return cell_take(self, None, fps)

    def export_usd(self, path: PathLike, traj: Trajectory | None = None, fps: float = 60, **options: Any) -> list[str]:
        """Bake a trajectory to USD with the whole cell, or without one the cell as it stands. Returns warnings."""
        from simtake.cell.export import export_scene

        traj = options.pop("trajectory", None) if traj is None else traj
        return export_scene(self, path, traj, fps=fps, **options)

    def play_usd_animation(
        self, path: PathLike, force_transforms: bool = False, robot_roots: dict[str, str] | None = None, **options: Any
    ) -> dict[str, Any]:
        """Play a recording onto this cell's robots and obstacles, and return the motion."""
        from simtake.cell.playback import play

        return play(self, path, force_transforms=force_transforms, robot_roots=robot_roots, **options)

    def sequence(self, name: str) -> "Sequence":
        """Start a cycle of steps."""
        from simtake.cell.cycles import Sequence

        return Sequence(self, name)

    def timeline_from_trajectory(
        self, trajectory: Trajectory, robot: str | None = None, label: str = "trajectory"
    ) -> "SequenceTimeline":
        """A trajectory as a cycle of one step."""
        from simtake.cell.cycles import timeline_from_trajectory

        return timeline_from_trajectory(self, trajectory, robot=robot, label=label)

    def __repr__(self) -> str:
        return f"<Scene of {len(self.robots)} robots and {len(self.obstacles)} obstacles>"

    def _plan(self, motion: MotionRequest, max_iters: int, seed: int | None, broadcast: bool) -> Trajectory:
        trajectory = planning.plan(self, motion, max_iters, seed)
        for listener in tuple(self.listeners) if broadcast else ():
            listener(trajectory)
        return trajectory
