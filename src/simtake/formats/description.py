"""What a recording holds and what is wrong with it, as plain data."""

from typing import Any

from simtake.core.take import Names, Recording, Summary, Take
from simtake.formats.demonstrations.demo_file import ORIGIN
from simtake.formats.logs.joint_log import BINDING
from simtake.store.finish import still_warnings


def describe(recording: Recording) -> dict[str, Any]:
    """The facts that `simtake info` prints. Names are those of any episode, each once."""
    first = recording[0] if recording else None
    summaries = recording.summaries()
    distinct = dict.fromkeys(each.names for each in summaries)
    names = {kind: {name: None for each in distinct for name in getattr(each, kind)} for kind in Names._fields}
    episodes = [_episode(summary, place) for place, summary in enumerate(summaries)]
    warnings = [*recording.warnings, *(first.warnings if first else ())]
    warnings += [warning for each in summaries for warning in each.warnings]
    still = [
        episode["episode"]
        for episode, each in zip(episodes, summaries, strict=True)
        if (each.frames > 1 or len(recording) == each.frames == 1) and not each.moves
    ]
    return {
        "path": str(recording.path),
        "format": recording.format,
        "stage": _stage_name(first) if first else None,
        "fps": first.fps if first else None,
        **{kind: list(known) for kind, known in names.items()},
        **({BINDING: first.provenance[BINDING]} if first and BINDING in first.provenance else {}),
        "metadata": recording.metadata,
        "episodes": episodes,
        "warnings": list(dict.fromkeys(warnings + still_warnings(still, len(recording)))),
    }


def _stage_name(take: Take) -> str | None:
    """The stage of a log or a demonstration may be a temporary file, so its model is named instead."""
    model = take.provenance.get(ORIGIN, {}).get("scene") or take.provenance.get(BINDING, {}).get("model")
    return model or (str(take.stage) if take.stage else None)


def _episode(summary: Summary, place: int) -> dict[str, Any]:
    keys = ("frames", "duration", "start_time", "success", "complete", "env", "origin", "events")
    return {
        "episode": place if summary.number is None else summary.number,
        **{key: getattr(summary, key) for key in keys},
        "metadata": dict(summary.metadata),
    }
