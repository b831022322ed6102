"""A function for each family of formats. Its keyword arguments are the options of `export` that it takes.

Each imports its libraries when it is called.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simtake.core.checks import checked_rate
from simtake.core.diagnostics import warn, warn_all
from simtake.core.errors import InputError, listing
from simtake.core.files import HDF5_SUFFIXES
from simtake.core.lazy import LazyList
from simtake.core.take import STILL_WARNING, Recording, Take
from simtake.core.take_cache import Facts, facts_of
from simtake.core.take_ops import resampled
from simtake.formats.export_request import Order

TARGETS = ("blender",)

Names = Sequence[str] | None
Size = tuple[int, int] | None


def usd(order: Order, *, target: str | None = None) -> None:
    from simtake.usd.blender import adapt_for_blender
    from simtake.usd.writer.bake import Baker

    if target is not None and target not in TARGETS:
        raise InputError(f"Cannot export for {target!r}: the targets are {listing(TARGETS)}. Others need none.")
    takes, file, rate = order.filled, order.file, order.rate
    if target and len(takes) > 1 and all(each.env is None for each in facts_of(takes)):
        # Episodes that follow each other are resampled one by one first, so that each keeps its ends.
        arrangement = order.timeline(LazyList(len(takes), lambda place: resampled(takes[place], rate)))
    else:
        arrangement = order.timeline()
    if target and not order.resample:
        arrangement = arrangement.resampled(rate)
    baker = Baker(takes[0].stage, takes[0].paths, () if _is_session(order.recording) else takes)
    baker.write_standalone(arrangement, file, order.format, rate, adapt_for_blender if target else None)
    if target and order.format != "usdz" and (assets := file.with_name(f"{file.stem}_assets")).is_dir():
        warn(
            f"A {file.suffix} file cannot hold textures, so they are in {assets}: keep it beside {file.name}, "
            f"or export to {file.stem}.usdz, which holds everything."
        )
    if order.is_recorded and not any(lane.take.moves() for lane in arrangement.lanes):
        warn(STILL_WARNING)
    _warn_of_left_out(facts_of(takes))


def _warn_of_left_out(facts: Sequence[Facts]) -> None:
    names = (name for each in facts for name in (each if isinstance(each, Take) else each.names).channels)
    left_out = [f"the channel {name!r}" for name in dict.fromkeys(names)]
    left_out += ["events"] * any(each.events for each in facts)
    if left_out:
        warn(f"USD has no place for {listing(left_out)}; the source keeps them.")


def _is_session(recording: Recording | None) -> bool:
    """Its takes come with no layers, so they need not be opened to look for any."""
    from simtake.store.to_takes import SessionRecording

    return isinstance(recording, SessionRecording)


def session(order: Order) -> None:
    from simtake.formats.merge import as_part, write_session_file
    from simtake.store.session_export import source_of_takes
    from simtake.store.to_takes import SessionRecording

    if isinstance(order.recording, SessionRecording) and not order.resample:
        part = as_part(order.recording).only({each.number for each in facts_of(order.takes)}, order.start, order.end)
    else:
        part = source_of_takes(order.episodes(), order.file)
    if order.fps is not None:
        part = part.with_facts(fps=checked_rate(order.fps))
    write_session_file([part], order.file, order.overwrite)


def page(order: Order) -> None:
    from simtake.viewer.html_export import write_html

    rate = order.rate if order.resample or order.fps is not None else None
    write_html(order.filled, order.recording, order.file, order.start, order.end, rate)


def demonstrations(order: Order, *, action: Names = None, quaternion_order: str | None = None) -> None:
    from simtake.formats.demonstrations import write_demonstrations

    write_demonstrations(
        order.episodes(), order.file, order.format, fps=order.fps, action=action, quaternion_order=quaternion_order
    )


def lerobot(
    order: Order,
    *,
    state: Names = None,
    action: Names = None,
    task: str | None = None,
    cameras: Names = None,
    size: Size = None,
) -> None:
    from simtake.formats.lerobot import write_lerobot

    features: dict[str, Any] = {"state": state, "action": action, "task": task, "cameras": cameras, "size": size}
    labels = None if order.recording is None else order.recording.metadata
    warn_all(write_lerobot(order.episodes(), order.file, fps=order.fps, metadata=labels, **features))


def mcap(order: Order, *, channels: Names = None) -> None:
    from simtake.formats.mcap import write_mcap

    write_mcap(_at_rate(order).timeline(), order.file, channels=channels)


def csv(order: Order, *, channels: Names = None) -> None:
    from simtake.formats.csv import write_csv

    write_csv(_at_rate(order).episodes(), order.file, channels=channels)


def pictures(order: Order, *, camera: str | None = None, size: Size = None) -> None:
    from simtake.render import write_pictures

    write_pictures(order.timeline(), order.file, order.format, fps=order.rate, camera=camera, size=size)


def _at_rate(order: Order) -> Order:
    """For a format that stores no rate, so that asking for one can only mean resampling."""
    return replace(order, resample=order.resample or order.fps is not None)


@dataclass(frozen=True)
class Format:
    """How a format is written, and the extensions that its files have. One without any is a folder."""

    write: Callable[..., None]
    suffixes: tuple[str, ...]


WRITERS = {
    "usd": Format(usd, (".usd",)),
    "usda": Format(usd, (".usda", ".usd")),
    "usdc": Format(usd, (".usdc", ".usd")),
    "usdz": Format(usd, (".usdz",)),
    "hdf5": Format(session, HDF5_SUFFIXES),
    "html": Format(page, (".html",)),
    "isaaclab": Format(demonstrations, HDF5_SUFFIXES),
    "robomimic": Format(demonstrations, HDF5_SUFFIXES),
    "lerobot": Format(lerobot, ()),
    "mcap": Format(mcap, (".mcap",)),
    "csv": Format(csv, (".csv",)),
    "mp4": Format(pictures, (".mp4",)),
    "gif": Format(pictures, (".gif",)),
    "png": Format(pictures, (".png",)),
}
"""An extension means the first format that has it."""
SHOWING_THE_SCENE = (usd, page, pictures)
