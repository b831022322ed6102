"""The disk that an evaluation's recordings take, against the same recordings when they share nothing."""

import tempfile
from pathlib import Path

from simtake.evaluation import evaluate

from measuring import Result

SPEC = Path(__file__).parents[1] / "examples/layouts/tools_beside_bins.yaml"
EPISODES = 50


def kept_episodes() -> Result:
    """Pages count too. Apart, each folder has copies of its assets, and each page a copy of the player."""
    run = {
        "environment": {"type": str(SPEC)},
        "policy": {"type": "scripted_pick_and_place"},
        "rollout_limit": {"num_episodes": EPISODES},
    }
    with tempfile.TemporaryDirectory() as folder:
        takes = evaluate({"runs": {"scripted": run}}, folder, keep="all").path / "scripted/takes"
        files = [each.stat() for each in takes.rglob("*") if each.is_file()]
        apart = sum(each.st_size for each in files) + (EPISODES - 1) * (takes / "player.js").stat().st_size
    own = sum({each.st_ino: each.st_size for each in files}.values())
    sizes = f"{own / 1e6:.1f} MB", f"{apart / 1e6:.0f} MB"
    return Result(f"{EPISODES} kept episodes of an evaluation, size", *sizes, own / apart, 0.2, at_most=True)
