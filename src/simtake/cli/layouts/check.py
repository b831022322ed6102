import math
from pathlib import Path

from simtake.cli import console
from simtake.core.errors import count


def check(file: Path, /, *settings: str) -> int:
    """Load every layout again, hold it, and list those that drift. Exits with 1 if any does.

    Args:
        file: A layout file.
        settings: Each is key=value. env_spec and assets (by default those that the file records), seconds (2),
            max_drift_m (0.001), max_drift_deg (2), restore_joints (true).
    """
    from simtake.layouts.drift import CheckSettings, check_layouts
    from simtake.layouts.settings import parse_settings
    from simtake.layouts.validating import validated

    given = validated(CheckSettings, parse_settings(settings), "layouts check")
    report = check_layouts(file, given.env_spec, **given.model_dump(exclude={"env_spec"}))
    for layout in report.drifted:
        console.say(str(layout))
    total, largest = count(len(report.layouts), "layout"), report.largest
    limits = f"{1000 * given.max_drift_m:g} mm or {given.max_drift_deg:g} deg in {given.seconds:g} s"
    most = f" The most was {1000 * largest.metres:.3f} mm and {largest.degrees:.3f} deg."
    console.say(
        f"{len(report.drifted):,} of {total} drifted more than {limits}." + most * math.isfinite(largest.metres)
    )
    return int(not report.ok)
