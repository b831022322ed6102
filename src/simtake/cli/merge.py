from pathlib import Path

import simtake
from simtake.cli import console
from simtake.cli.options import CONFINED, AccessFlags, Flag
from simtake.core.errors import count


def merge(
    out: Path,
    sources: list[Path],
    /,
    *,
    stage: Path | None = None,
    no_usd: Flag = False,
    force: Flag = False,
    allowing: AccessFlags = CONFINED,
) -> None:
    """Join recordings of one scene into one.

    Args:
        out: A new recording folder, or a file that ends in .hdf5.
        sources: Recording folders, HDF5 sessions or USD files, in order.
        stage: The USD scene, for sources that lack one.
        no_usd: Do not bake the USD animations.
        force: Replace a recording that is there already.
    """
    warnings = simtake.merge(out, sources, stage=stage, usd=not no_usd, overwrite=force, allow_outside=allowing.allowed)
    for message in dict.fromkeys(warnings):
        console.warning(message)
    with simtake.open(out) as recording:
        console.say(f"Wrote {out}: {count(len(recording), 'episode')}.")
