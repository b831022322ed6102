"""A session as `episodes.hdf5`: Isaac Sim's schema version 2, with simtake's additions where its reader never looks."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from io import FileIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from simtake.core import progress
from simtake.core.files import atomic, sync_soon
from simtake.core.lazy import Array, LazyArray, blocks, row_bytes
from simtake.core.series import Series
from simtake.formats.session.model import Episode, Header, Session, to_json
from simtake.formats.session.views import PACKED, View, Views

SCHEMA_VERSION = 2
FORMAT_VERSION = 1
"""Of what simtake adds to the schema."""
_SYNC_BYTES = 32 << 20


def write_session(session: Session, path: Path) -> None:
    """Write every episode, streaming, and close the session. The file appears whole, and is on the disk by then."""
    header, total = session.header, len(session.episodes)
    with (
        atomic(path) as partial,
        closing(session),  # Before the rename: it may be reading from the file that is replaced.
        _created(partial) as (file, check),
        progress.task("Writing episodes", total) as advance,
    ):
        _write_header(file, header, total)
        episodes = file.create_group("episodes")
        for number in session.fastest_order:
            group = episodes.create_group(f"episode_{number:05d}")
            _write_episode(group, number, session.episodes[number], header.views, advance)
            check()


class _ForgivingFile(FileIO):
    """Notes a failed write instead of reporting it. HDF5 cannot close a file after one, and may crash at exit."""

    failure: OSError | None = None
    _unsynced = 0

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        end = self.tell() + len(view)
        try:
            while not self.failure and self.tell() < end:
                super().write(view[len(view) - (end - self.tell()) :])
        except OSError as error:
            self.failure = error
        self.seek(end)
        self._unsynced += len(view)
        if self._unsynced > _SYNC_BYTES:  # The disk then works alongside, and the last flush has little left to do.
            self._unsynced = 0
            sync_soon(Path(self.name))
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def _created(path: Path) -> Iterator[tuple[h5py.File, Any]]:
    with _ForgivingFile(path, "r+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file, raw.check
        finally:
            raw.check()
        os.fsync(raw.fileno())


def _write_header(file: h5py.File, header: Header, episodes: int) -> None:
    version = header.facts.get("versions", {}).get("simtake")
    own = {
        "schema_version": SCHEMA_VERSION,
        "created_at": header.created_at,
        "session_id": header.session_id,
        "num_episodes": episodes,
        "stage_snapshot": header.stage,
        "tool_version": header.attributes.get("tool_version", version and f"simtake {version}"),
        "simtake_format_version": FORMAT_VERSION,
    }
    # The manifest holds all the metadata. Its copy among the attributes is for a glance in an HDF5 viewer.
    copies = {
        key: _as_attribute(value) for key, value in header.metadata.items() if key not in ("", *own) and "\0" not in key
    }
    _set_attributes(
        file, copies | dict(header.attributes) | {key: value for key, value in own.items() if value is not None}
    )
    documents = {
        "tracks": header.tracks,
        "session": header.metadata,
        "sampling": header.sampling,
        "coord_conventions": header.conventions,
        "simtake": header.facts,
    }
    for name, document in documents.items():
        file[f"manifest/{name}"] = to_json(document, sort_keys=True)


def _as_attribute(value: Any) -> Any:
    plain = (isinstance(value, str) and "\0" not in value) or isinstance(value, float)
    return value if plain or (isinstance(value, int) and abs(value) < 2**63) else to_json(value)


def _set_attributes(node: h5py.HLObject, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        if value is not None:
            node.attrs[key] = value


def _write_episode(group: h5py.Group, number: int, episode: Episode, views: Views, advance: progress.Advance) -> None:
    attributes = {
        "episode_index": number,
        "num_frames": episode.frames,
        "started_at": episode.started_at,
        "ended_at": episode.ended_at,
        "success": episode.success,
        "user_metadata": to_json(episode.metadata) if episode.metadata else None,
        "simtake_env": episode.env,
        "simtake_origin": episode.origin,
        "simtake_facts": to_json(episode.facts) if episode.facts else None,
    }
    _set_attributes(group, attributes)
    arrays = [(track, name, array) for track, channels in episode.tracks.items() for name, array in channels.items()]
    write_view = _ViewWriter(group, episode.tracks.get(PACKED, {}))
    for track, name, array in arrays:
        if (view := views.get(track, {}).get(name)) and episode.frames:
            write_view(f"{track}/{name}", view, array)
        else:
            _set_attributes(_write_array(group, f"{track}/{name}", array), episode.labels(track, name))
        advance(1 / len(arrays))
    for kind, named in episode.series.items():
        for name, series in named.items():
            escaped = quote(name, safe="").replace(".", "%2E")
            _write_series(group.create_group(f"simtake/{kind}/{escaped}"), series)
    if episode.events:
        group["simtake/events"] = json.dumps(episode.events)


def _write_array(group: h5py.Group, name: str, array: Array) -> h5py.Dataset:
    texts = {"S": h5py.string_dtype(length=array.dtype.itemsize or None), "O": h5py.string_dtype()}
    dataset = group.create_dataset(name, array.shape, texts.get(array.dtype.kind, array.dtype))
    for block in blocks(len(array) if array.size else 0, row_bytes(array)):
        dataset[block] = array[block].view(dataset.dtype) if array.dtype.kind == "S" else array[block]
    return dataset


class _ViewWriter:
    """Makes virtual datasets through HDF5's own calls. There may be thousands, and h5py's take five times as long."""

    def __init__(self, episode: h5py.Group, tables: Mapping[str, Array]) -> None:
        self._episode, self._home, self._tables = episode.id, f"{episode.name}/{PACKED}", tables
        self._links = h5py.h5p.create(h5py.h5p.LINK_CREATE)
        self._links.set_create_intermediate_group(True)
        self._links.set_char_encoding(h5py.h5t.CSET_UTF8)
        self._scalar, text = h5py.h5s.create(h5py.h5s.SCALAR), h5py.string_dtype()
        self._text, self._stored_text, self._held_text = (
            text,
            *(h5py.h5t.py_create(text, each) for each in (True, False)),
        )

    def __call__(self, name: str, view: View, array: Array) -> None:
        frames, _, width = shape = self._tables[view.table].shape
        source, space = h5py.h5s.create_simple(shape), h5py.h5s.create_simple(array.shape)
        source.select_hyperslab((0, view.start, 0), (1, 1, 1), block=(frames, array.size // (frames * width), width))
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_obj_track_times(False)
        options.set_virtual(space, b".", f"{self._home}/{view.table}".encode(), source)
        stored = h5py.h5t.py_create(array.dtype)
        dataset = h5py.h5d.create(self._episode, name.encode(), stored, space, dcpl=options, lcpl=self._links)
        for key, label in view.labels.items():
            attribute = h5py.h5a.create(dataset, key.encode(), self._stored_text, self._scalar)
            attribute.write(np.array(str(label), self._text), mtype=self._held_text)


def _write_series(group: h5py.Group, series: Series) -> None:
    _set_attributes(group, {"interpolation": series.interpolation, "usd_type": series.usd_type})
    group["times"] = series.times
    if isinstance(series.values, np.ndarray | LazyArray):
        _write_array(group, "values", series.values)
        return
    forms = [(value.dtype, value.shape) if isinstance(value, np.ndarray) else None for value in series.values]
    known = [form for form in forms if form and form[1]]
    if len(known) < len(forms) or len({shape[1:] for _, shape in known}) != 1:
        texts = group.create_dataset("json", (len(series),), h5py.string_dtype())
        for block in blocks(len(series), 1024):
            texts[block] = [to_json(value) for value in series.values[block]]
        return
    group["offsets"] = offsets = np.cumsum([0, *(shape[0] for _, shape in known)])
    dtype = np.result_type(*{dtype for dtype, _ in known})
    dataset = group.create_dataset("values", (offsets[-1], *known[0][1][1:]), dtype)
    for start, value in zip(offsets, series.values, strict=False):
        if value.size:
            dataset[start : start + len(value)] = value
