from simtake.cli import console
from simtake.cli.options import Flag
from simtake.cli.spreading import HERE, Spreading
from simtake.cli.studio import announce


def record(
    *settings: str,
    force: Flag = False,
    viz: str | None = None,
    device: str = "cpu",
    port: int | None = None,
    no_open: Flag = False,
    spreading: Spreading = HERE,
) -> int:
    """Solve a spec's relations, settle each candidate, and save those that pass as JSONL.

    Args:
        settings: Each is key=value. env_spec and output are needed. Then assets (a registry), min_layouts (1),
            seed (42), num_envs (1), max_batches (grows to fit), format (arena-0.3), strict, resume, threads, render,
            viewer_eye, viewer_lookat, settle.num_steps (120), settle.hold_robot (true) and
            `settle.validators.<check>.<key>`.
        force: Replace the output if it exists.
        viz: With render=true, `none` keeps the studio shut. Any other viewer's name means the studio.
        device: Anything but cpu warns, since MuJoCo settles on the CPU.
        port: The studio's. By default 8420, or the next free one.
        no_open: Serve the studio without opening a browser.
    """
    from dataclasses import replace

    from simtake.cli.layouts.printing import Printer
    from simtake.layouts import PlacementRecordingCfg, record_settled_placement_layouts
    from simtake.layouts.settings import parse_settings

    cfg = PlacementRecordingCfg.from_settings(parse_settings(settings) | ({"overwrite": True} if force else {}))
    viewer = (viz or "").lower()
    if viewer == "none" and cfg.render:
        console.warning("render=true has no effect with --viz none.")
    elif viewer not in ("", "none") and not cfg.render:
        console.warning(f"--viz {viz} has no effect without render=true.")
    elif viewer not in ("", "none", "studio"):
        console.warning(f"--viz {viz} is not available here, so the studio is used.")
    printer, render = Printer(), cfg.render and viewer != "none"
    with spreading.workers() as workers:
        lenient = replace(cfg, strict=False, render=render)
        summary = record_settled_placement_layouts(lenient, device, observer=printer, workers=workers)
    if render:
        from simtake.viewing import show_layouts

        output, eye, lookat = cfg.checked().output, cfg.viewer_eye, cfg.viewer_lookat
        shown = show_layouts(
            output, printer.environment, eye=eye, lookat=lookat, port=port, open_browser=not no_open, block=False
        )
        announce(shown)
    return int(cfg.strict and summary.is_short)
