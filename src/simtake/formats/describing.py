"""What a recording holds and what is wrong with it, as plain data."""

from collections.abc import Sequence
from typing import Any

from simtake.core import progress
from simtake.core.errors import listing
from simtake.core.take import STILL_WARNING, Recording, Take
from simtake.formats.demonstrations.files import ORIGIN


def describe(recording: Recording) -> dict[str, Any]:
    """The facts that `simtake info` prints. Names are those of any episode, each once."""
    names: dict[str, dict[str, None]] = {kind: {} for kind in ("bodies", "joints", "channels", "properties")}
    episodes, warnings, still = [], list(recording.warnings), []
    with progress.task("Reading episodes", len(recording)) as advance:
        for number, take in enumerate(recording):
            for known, own in zip(
                names.values(), (take.paths, take.joints, take.channels, take.properties), strict=True
            ):
                known.update(dict.fromkeys(own))
            episodes.append(_episode(take, number))
            warnings += take.warnings
            static_file = len(recording) == len(take.times) == 1
            if (len(take.times) > 1 or static_file) and not take.moves():
                still.append(episodes[-1]["episode"])
            advance(1)
    first = recording[0] if recording else None
    return {
        "path": str(recording.path),
        "format": recording.format,
        "stage": _stage_name(first) if first else None,
        "fps": first.fps if first else None,
        **{kind: list(known) for kind, known in names.items()},
        "metadata": recording.metadata,
        "episodes": episodes,
        "warnings": list(dict.fromkeys(warnings + still_warnings(still, len(recording)))),
    }


def still_warnings(numbers: Sequence[int], total: int) -> list[str]:
    """Flags the episodes in which nothing moves, if there are any."""
    which = "" if len(numbers) == total else f"Episode {listing(numbers)}: "
    return [which + STILL_WARNING] if numbers else []


def _stage_name(take: Take) -> str | None:
    """A demonstration's stage may be a temporary file, so its model is named instead."""
    return take.provenance.get(ORIGIN, {}).get("scene") or (str(take.stage) if take.stage else None)


def _episode(take: Take, place: int) -> dict[str, Any]:
    return {
        "episode": place if take.number is None else take.number,
        "frames": len(take.times),
        "duration": take.duration,
        "start_time": take.start_time,
        "success": take.success,
        "complete": take.complete,
        "env": take.env,
        "origin": None if take.origin is None else take.origin.tolist(),
        "events": len(take.events),
        "metadata": dict(take.metadata),
    }
