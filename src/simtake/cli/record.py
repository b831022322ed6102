from pathlib import Path

from simtake.cli.console import list_files, say
from simtake.cli.options import Flag
from simtake.core.errors import count


def record(
    scene: Path,
    /,
    *,
    out: Path | None = None,
    seconds: float = 5.0,
    fps: float = 60.0,
    num_envs: int | None = None,
    episodes: int = 1,
    policy: str | None = None,
    no_usd: Flag = False,
    force: Flag = False,
) -> None:
    """Simulate an MJCF or URDF model from its first keyframe, or a USD stage with physics, and record it.

    Args:
        scene: The model's file.
        out: The folder to make. By default recordings/<date and time>.
        seconds: Simulated time of each episode.
        fps: Frames to keep a second.
        num_envs: Lay out this many copies, as `/World/envs/env_<i>`.
        episodes: How many times to run it from the start.
        policy: `module:function` or `file.py:function`, called with (model, data) before each step. It returns the
            controls or sets them. Without it the starting controls are held.
        no_usd: Do not bake the USD animation.
        force: Replace a recording that is in the folder already.
    """
    from simtake.capture.model_runner import record_scene
    from simtake.core.user_code import load_function

    folder = record_scene(
        scene,
        out,
        seconds=seconds,
        fps=fps,
        num_envs=num_envs,
        episodes=episodes,
        policy=None if policy is None else load_function(policy, "--policy"),
        usd=not no_usd,
        overwrite=force,
    )
    say(f"Recorded {count(episodes, 'episode')} of {seconds:g} s.")
    list_files(folder)
