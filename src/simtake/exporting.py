"""`export`: any takes to any file, by its extension."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, runtime_checkable

from simtake.core.arranging import Arrangement, alone, arranged
from simtake.core.checks import checked_rate
from simtake.core.editing import resampled, window
from simtake.core.errors import InputError, listing
from simtake.core.files import PathLike, refuse_existing
from simtake.core.take import STILL_WARNING, Recording, Take

if TYPE_CHECKING:
    from simtake.cell import Scene

FORMATS = ("usd", "usda", "usdc", "usdz", "hdf5", "html")
TARGETS = ("blender",)


@runtime_checkable
class TakeMaker(Protocol):
    """Something that is not recorded but can be sampled, such as a robot cell or its cycle."""

    def to_take(self, fps: float | None = None) -> Take: ...


def is_cell(source: object) -> "TypeGuard[Scene]":
    """Whether something is a robot cell. Unless that package is loaded it cannot be, and MuJoCo is not imported."""
    return "simtake.cell" in sys.modules and isinstance(source, sys.modules["simtake.cell"].Scene)


def sampled(source: Any, fps: float | None = None) -> Any:
    """The take of a robot cell, or of anything else that can make one. Other sources are returned as they are."""
    if isinstance(source, TakeMaker):
        return source.to_take(fps)
    if is_cell(source):
        from simtake.cell.baking import cell_take

        return cell_take(source, None, fps)
    return source


def export(
    source: "Take | Sequence[Take] | TakeMaker | Scene",
    path: PathLike,
    *,
    episode: int | None = None,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    resample: bool = False,
    envs: Iterable[int] | None = None,
    format: str | None = None,
    target: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write a take, or all the takes of a recording, as a file that opens alone and plays.

    Several episodes play one after another. Environments that were recorded together play side by side, as
    `/World/envs/env_<i>`. The file appears only when it is whole.

    Args:
        source: A take, a recording or a list of takes of one scene; or a robot cell's `Scene` or timeline.
        path: Ends in `.usd`, `.usda`, `.usdc` or `.usdz`; or in `.hdf5` for a session in Isaac Sim's layout, which
            keeps episodes apart and gets its stage beside it; or in `.html` for the studio's player in one offline
            file, which keeps them apart too and is resampled if `fps` is given.
        episode: Only this episode of a recording, by its number as stored.
        fps: Frames and time codes a second; by default the take's own. Samples keep their exact times.
        start: Seconds from the beginning. The export starts there, at time 0.
        end: Seconds from the beginning.
        resample: Interpolate poses and joints onto whole frames.
        envs: Only these environments.
        format: Instead of the extension's. A `.usd` file can be `usda` (text) or `usdc` (binary, the default).
        target: `blender` adds materials, lights and a camera, resamples, and works around what Blender's importer
            ignores. Only a `.usdz` holds the textures too.
        overwrite: Replace an existing file.

    Returns:
        Warnings: what could not be written, and what looks wrong.
    """
    file = Path(path).expanduser().absolute()
    chosen = _chosen_format(file, format)
    if target is not None and target not in TARGETS:
        raise InputError(f"Cannot export for {target!r}: the targets are {listing(TARGETS)}. Others need none.")
    if not overwrite:
        refuse_existing(file)
    is_recorded, source = isinstance(source, Take | Sequence), sampled(source, fps)
    recording = source if isinstance(source, Recording) else None
    if episode is not None:
        if recording is None:
            raise InputError("episode= chooses from a recording. Give that, or leave it out to export these takes.")
        source = recording[recording.place_of(episode)]
    takes = _chosen_takes(source, envs)
    if target and chosen in ("hdf5", "html"):
        raise InputError(f"Cannot export {file} for {target}: that needs a USD file.")
    if chosen == "hdf5":
        return _write_session(takes, recording, file, fps, start, end, resample, overwrite)
    if not (takes := [take for take in takes if len(take.times)]):
        raise InputError("There is nothing to export: no take has a frame.")
    rate = checked_rate(takes[0].fps if fps is None else fps)
    if chosen == "html":
        from simtake.web.page import write_html

        return write_html(takes, recording, file, start, end, rate if resample or fps is not None else None)
    queued = takes
    if target and len(takes) > 1 and all(take.env is None for take in takes):
        queued = [resampled(take, rate) for take in takes]  # Each then has its own first and last frame.
    arrangement = (alone(source) if isinstance(source, Take) else arranged(queued)).window(start, end)
    if resample or target:
        arrangement = arrangement.resampled(rate)

    warnings = list(recording.warnings) if recording else []
    warnings += [warning for take in takes for warning in take.warnings]
    warnings += _write_usd(takes, arrangement, file, chosen, rate, target)
    if is_recorded and not any(lane.take.moves() for lane in arrangement.lanes):
        warnings.append(STILL_WARNING)
    left_out = [f"the channel {name!r}" for name in dict.fromkeys(name for take in takes for name in take.channels)]
    if left_out := left_out + ["events"] * any(take.events for take in takes):
        warnings.append(f"USD has no place for {listing(left_out)}; the source keeps them.")
    return list(dict.fromkeys(warnings))


def _write_usd(
    takes: Sequence[Take], arrangement: Arrangement, file: Path, format: str, fps: float, target: str | None
) -> list[str]:
    from simtake.usd.blender import adapt_for_blender
    from simtake.usd.writing.baking import Baker

    baker = Baker(takes[0].stage, takes[0].paths, takes)
    warnings = baker.write_standalone(arrangement, file, format, fps, adapt_for_blender if target else None)
    if target and format != "usdz" and (assets := file.with_name(f"{file.stem}_assets")).is_dir():
        warnings.append(
            f"A {file.suffix} file cannot hold textures, so they are in {assets}: keep it beside {file.name}, "
            f"or export to {file.stem}.usdz, which holds everything."
        )
    return warnings


def _write_session(
    takes: Sequence[Take],
    recording: Recording | None,
    file: Path,
    fps: float | None,
    start: float | None,
    end: float | None,
    resample: bool,
    overwrite: bool,
) -> list[str]:
    """`start` and `end` apply to each episode."""
    from simtake.formats.merging import as_part, write_session_file
    from simtake.formats.session.bundling import part_of
    from simtake.formats.session.takes import SessionRecording

    if isinstance(recording, SessionRecording) and not resample:
        part = as_part(recording).only({take.number for take in takes}, start, end)
    else:
        takes = [window(take, start, end) if len(take.times) else take for take in takes]
        if resample:
            takes = [resampled(take, checked_rate(fps or take.fps)) for take in takes if len(take.times)]
        part = part_of(takes, file)
    if fps is not None:
        part = part.with_facts(fps=checked_rate(fps))
    warnings = [*(recording.warnings if recording else ()), *(warning for take in takes for warning in take.warnings)]
    return list(dict.fromkeys(warnings + write_session_file([part], file, overwrite)))


def _chosen_format(file: Path, format: str | None) -> str:
    suffix = "hdf5" if file.suffix.lower() == ".h5" else file.suffix.lower().removeprefix(".")
    chosen = (format or suffix).lower().removeprefix(".")
    if chosen not in FORMATS:
        asked = f"the format {format!r}" if format else f"the extension {file.suffix!r}"
        raise InputError(f"Cannot export to {file}: {asked} is not one of {listing(FORMATS)}.")
    if chosen != suffix and not (suffix == "usd" and chosen in ("usda", "usdc")):
        raise InputError(f"Cannot export to {file} as {chosen}: viewers go by the extension, so end it in .{chosen}.")
    return chosen


def _chosen_takes(source: Take | Sequence[Take], envs: Iterable[int] | None) -> list[Take]:
    takes = [source] if isinstance(source, Take) else list(source) if isinstance(source, Sequence) else []
    if not isinstance(source, Take | Sequence) or not all(isinstance(take, Take) for take in takes):
        raise InputError(f"export needs a take or a recording, not {source!r}. To get one from a file: simtake.open.")
    if envs is not None:
        wanted, present = set(map(int, envs)), {take.env for take in takes if take.env is not None}
        if not wanted or wanted - present:
            missing = listing(sorted(wanted - present))
            raise InputError(
                f"Environments asked for but not recorded: {missing}. There are: {listing(sorted(present))}."
            )
        takes = [take for take in takes if take.env in wanted]
    if not takes:
        raise InputError("There is nothing to export: there is no take.")
    return takes
