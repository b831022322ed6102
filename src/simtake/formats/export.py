"""`export`: any takes to any file, by its extension."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from simtake.core.checks import wanted_envs
from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError, listing
from simtake.core.file_access import refuse_unexportable
from simtake.core.files import PathLike, refuse_existing
from simtake.core.take import Recording, Take
from simtake.core.take_cache import cached_takes, frame_count, infos_of, select_takes
from simtake.formats.export_request import ExportRequest
from simtake.formats.measured_channels import check_measurable, measurable_patterns
from simtake.formats.registry import WRITE_OPTIONS, WRITERS, NameList
from simtake.formats.scene_check import require_scene
from simtake.store.folders import is_part_of
from simtake.store.scene_recording import SceneRecording
from simtake.store.scenes import scene_name

if TYPE_CHECKING:
    from simtake.config.cameras import AddedCameras


@runtime_checkable
class TakeMaker(Protocol):
    """Something that is not recorded but can be sampled, such as a robot cell or its cycle."""

    def to_take(self, fps: float | None = None) -> Take: ...


def sampled(source: Any, fps: float | None = None) -> Any:
    """The take of anything that can make one. Other sources are returned as they are."""
    return source.to_take(fps) if isinstance(source, TakeMaker) else source


def export(
    source: Take | Sequence[Take] | TakeMaker,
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
    success_only: bool = False,
    state: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    task: str | None = None,
    cameras: str | Sequence[str] | None = None,
    channels: str | Sequence[str] | None = None,
    measure: str | Sequence[str] | None = None,
    camera: str | None = None,
    size: tuple[int, int] | None = None,
    depth: bool = False,
    segmentation: bool = False,
    add_cameras: "AddedCameras | None" = None,
    geom_groups: Sequence[int] | None = None,
    from_stage: bool = False,
    quaternion_order: str | None = None,
) -> list[str]:
    """Write a take, or all the takes of a recording, as a file that opens alone and plays.

    Several episodes play one after another. Environments that were recorded together play side by side, as
    `/World/envs/env_<i>`. The file appears only when it is whole. Of a recording of several scenes, each after the
    first is written beside it as `<name>_scene_<n>`, except in HTML, which holds them all.

    Args:
        source: A take, a recording or a list of takes of one scene; or a robot cell's `Scene` or timeline.
        path: Ends in `.usd`, `.usda`, `.usdc` or `.usdz`; or in `.hdf5` for a session in Isaac Sim's layout, which
            keeps episodes apart and gets its stage beside it; or in `.html` for the studio's player in one offline
            file, which keeps them apart too and is resampled if `fps` is given; or in `.mcap`, `.csv`, `.mp4`, `.gif`
            or `.png`. For LeRobot it is a folder to make.
        episode: Only this episode of a recording, by its number as stored.
        fps: Frames and time codes a second; by default the take's own. Samples keep their exact times.
        start: Seconds from the beginning. The export starts there, at time 0.
        end: Seconds from the beginning.
        resample: Interpolate poses and joints onto whole frames.
        envs: Only these environments, as numbers or as a mask.
        format: Instead of the extension's. A `.usd` file can be `usda` (text) or `usdc` (binary, the default), and a
            `.hdf5` file `isaaclab` or `robomimic` demonstrations. `lerobot` is a dataset.
        target: `blender` adds materials, lights and a camera, resamples, and works around what Blender's importer
            ignores. Only a `.usdz` holds the textures too.
        overwrite: Replace an existing file.
        success_only: Only the episodes that succeeded.
        state: For LeRobot, the joints and channels that make up the state.
        action: For LeRobot and demonstrations, the channels that make up the action.
        task: For LeRobot, the instruction.
        cameras: For LeRobot and MCAP, cameras to render; for LeRobot, image channels too.
        channels: For CSV and MCAP, what to write.
        measure: For CSV, MCAP, LeRobot, HDF5 and HTML, names that `simtake.measure` takes. Each becomes a channel.
        camera: For a video or a still, the camera to look through.
        size: Width and height of rendered pictures.
        depth: For LeRobot and MCAP, add each rendered camera's metric depth. A PNG holds it in place of colours.
        segmentation: Likewise, which body each pixel shows.
        add_cameras: Cameras to render that the scene did not have: a YAML file with the key `cameras`, or that list.
        geom_groups: The groups of geoms that MuJoCo draws. By default those that the recorded program drew.
        from_stage: Draw a MuJoCo model's cameras from the stage, and not with MuJoCo.
        quaternion_order: For Isaac Lab's demonstrations, `wxyz` or `xyzw`.

    Returns:
        Warnings: what could not be written, and what looks wrong.
    """
    arguments = dict(locals())
    file = Path(path).expanduser().absolute()
    chosen = chosen_format(file, format)
    options = _format_options(chosen, arguments)
    _refuse_own_file(source, file)
    if not overwrite:
        refuse_existing(file)
    if isinstance(source, SceneRecording) and len(source.scenes) > 1 and chosen != "html":
        refuse_unexportable(source)
        return _export_scenes(source, file, arguments | options)
    request = export_request(source, file, chosen, episode, envs, start, end, fps, resample, overwrite, success_only)
    with collecting() as warnings:
        warn_all(request.warnings)
        resolve_name(WRITERS[chosen].function)(request, **options)
    return warnings


def export_request(
    given: Take | Sequence[Take] | TakeMaker,
    file: Path,
    format: str,
    episode: int | None,
    envs: Iterable[int] | None,
    start: float | None,
    end: float | None,
    fps: float | None,
    resample: bool = False,
    overwrite: bool = False,
    success_only: bool = False,
) -> ExportRequest:
    """What a writer gets for the arguments of `export`: the takes that they choose, checked."""
    is_recorded, source = isinstance(given, Take | Sequence), sampled(given, fps)
    refuse_unexportable(source)
    recording = source if isinstance(source, Recording) else None
    if episode is not None:
        if recording is None:
            raise InputError("episode= chooses from a recording. Give that, or leave it out to export these takes.")
        source = recording[recording.place_of(episode)]
    takes = _chosen_takes(source, envs)
    takes = _successes(takes) if success_only else takes
    if WRITERS[format].needs_scene:
        require_scene(takes[:1])
    is_single = isinstance(source, Take)
    return ExportRequest(takes, recording, file, format, fps, start, end, resample, overwrite, is_single, is_recorded)


def _export_scenes(recording: SceneRecording, file: Path, arguments: Mapping[str, Any]) -> list[str]:
    """Write the first scene that has takes to export to `file`, and each other one beside it."""
    if (episode := arguments["episode"]) is not None:
        recording.place_of(episode)
        chosen = [bisect_right(recording.firsts, episode) - 1]
    else:
        takes = _chosen_takes(recording, arguments["envs"])
        infos = infos_of(_successes(takes) if arguments["success_only"] else takes)
        chosen = sorted({bisect_right(recording.firsts, each.number or 0) - 1 for each in infos})
    first, *others = chosen
    files = {scene: file.with_stem(f"{file.stem}_{scene_name(scene)}") for scene in others}
    for each in () if arguments["overwrite"] else files.values():
        refuse_existing(each)
    with collecting() as warnings:
        measures = _measures_by_scene(recording, chosen, arguments["measure"])
    for scene, path in {**files, first: file}.items():
        warnings += export(**{**arguments, "source": recording.only(scene), "path": path, "measure": measures[scene]})
    if files:
        rest = listing([each.name for each in files.values()])
        warnings.append(
            f"Each scene needs an output of its own: {file.name} has {scene_name(first)}. The rest: {rest}."
        )
    return list(dict.fromkeys(warnings))


def _measures_by_scene(
    recording: SceneRecording, scenes: Sequence[int], patterns: Sequence[str] | None
) -> dict[int, list[str] | None]:
    """What each scene has of the things to measure. A name that no scene has is refused before any is written."""
    if patterns is None:
        return dict.fromkeys(scenes)
    takes = {scene: take for scene in scenes for take in islice(filter(frame_count, recording.scenes[scene]), 1)}
    check_measurable(patterns, iter(takes.values()))
    return {scene: (scene in takes and measurable_patterns(takes[scene], patterns)) or None for scene in scenes}


def chosen_format(file: Path, format: str | None) -> str:
    """The format that a name asks for, or else a file's extension."""
    suffix = file.suffix.lower()
    usual = next((name for name, each in WRITERS.items() if suffix in each.suffixes), suffix)
    chosen = format.lower().removeprefix(".") if format else usual
    if not chosen:
        raise InputError(
            f"Cannot export to {file}: it has no extension. Give it one, such as .usdz, or for a dataset pass "
            f"format='lerobot' (--format lerobot). The formats are {listing(WRITERS, len(WRITERS))}."
        )
    if chosen not in WRITERS:
        asked = f"the format {format!r}" if format else f"the extension {file.suffix!r}"
        raise InputError(f"Cannot export to {file}: {asked} is not one of {listing(WRITERS, len(WRITERS))}.")
    if (allowed := WRITERS[chosen].suffixes) and suffix not in allowed:
        raise InputError(
            f"Cannot export to {file} as {chosen}: viewers go by the extension, so end it in {allowed[0]}."
        )
    return chosen


def _refuse_own_file(source: object, file: Path) -> None:
    """Replacing a part of the recording would lose what was not exported, and leave the other parts out of step."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    home = first.path if isinstance(first, Recording) else first.stage if isinstance(first, Take) else None
    if home is not None and is_part_of(Path(home), file):
        raise InputError(f"{file} is part of the recording that is being exported. Choose another name.")


def _format_options(format: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The formats' options among the arguments, with one name made a list. The format must take each that is given."""
    given = {}
    for name, value in arguments.items():
        if value is None or value is False or not (option := WRITE_OPTIONS.get(name)):
            continue
        if option not in WRITERS[format].options:
            users = [each for each, writer in WRITERS.items() if option in writer.options]
            needs = "a USD file" if name == "target" else listing(users)
            raise InputError(f"Cannot export as {format} with {name} {value!r}: that needs {needs}.")
        given[name] = [value] if option.type == NameList and isinstance(value, str) else value
    return given


def _successes(takes: Sequence[Take]) -> Sequence[Take]:
    if not (kept := select_takes(takes, lambda each: each.success)):
        unknown = sum(each.success is None for each in infos_of(takes))
        hint = f" {unknown} have no outcome: mark them with `simtake episodes`." if unknown else ""
        raise InputError(f"There is nothing to export: none of the {len(takes)} episodes succeeded.{hint}")
    return kept


def _chosen_takes(source: Take | Sequence[Take], envs: Iterable[int] | None) -> Sequence[Take]:
    takes = [source] if isinstance(source, Take) else source
    is_list = isinstance(takes, Recording) or (isinstance(takes, Sequence) and all(isinstance(t, Take) for t in takes))
    if not is_list:
        raise InputError(f"export needs a take or a recording, not {source!r}. To get one from a file: simtake.open.")
    takes = cached_takes(takes)
    if envs is not None:
        present = {each.env for each in infos_of(takes) if each.env is not None}
        wanted = wanted_envs(envs, present)
        if wanted and not present:
            raise InputError(
                "envs= (--envs) chooses among environments that were recorded apart, as with origins= or a vector "
                "environment. This recording is one scene, even if that holds copies: leave the option out."
            )
        if not wanted or wanted - present:
            missing = listing(sorted(wanted - present))
            raise InputError(
                f"Environments asked for but not recorded: {missing}. There are: {listing(sorted(present))}."
            )
        takes = select_takes(takes, lambda each: each.env in wanted)
    if not takes:
        raise InputError(
            "There is nothing to export: there is no take. `simtake episodes` lists any that were dropped."
        )
    return takes
