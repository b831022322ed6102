"""The four JSON documents that describe a session, under the names of Isaac Sim's episode recorder."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import h5py

from simtake.core.errors import InputError, listing
from simtake.store.hdf5.safe_file import GuardedFile
from simtake.store.schema import CONVENTIONS, SCHEMA_VERSION, Header, to_json

MODES = ("physics_post_step", "app_update")
_DOCUMENTS = ("tracks", "session", "sampling", "coord_conventions")


@dataclass(frozen=True)
class SamplingConfig:
    """Which ticks are recorded.

    Attributes:
        mode: With `physics_post_step` a timeline's steps count only while it plays; with `app_update` they all do.
        decimation: Keep ticks 0, `decimation`, twice that and so on, of the unpaused ticks in each episode.
    """

    mode: str = "physics_post_step"
    decimation: int = 1

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise InputError(f"The sampling mode is one of {listing(MODES)}, not {self.mode!r}.")
        if not self.decimation >= 1 or self.decimation != int(self.decimation):
            raise InputError(f"decimation must be a whole number, 1 or more, not {self.decimation!r}.")


@dataclass(frozen=True)
class SessionManifest:
    """The JSON documents that describe a session.

    Attributes:
        tracks: An entry with a `type` and a `group` for each track.
        session: The user's metadata.
    """

    tracks: list[dict[str, Any]] = field(default_factory=list)
    session: dict[str, Any] = field(default_factory=dict)
    sampling: dict[str, Any] = field(default_factory=lambda: asdict(SamplingConfig()))
    coord_conventions: dict[str, Any] = field(default_factory=CONVENTIONS.copy)
    schema_version: int = SCHEMA_VERSION

    @classmethod
    def of(cls, header: Header) -> "SessionManifest":
        """The manifest of a session with this header."""
        return build_manifest(
            header.tracks,
            sampling=header.sampling,
            session_metadata=header.metadata,
            coord_conventions=header.conventions,
        )

    def header_fields(self) -> dict[str, Any]:
        return {
            "tracks": self.tracks,
            "metadata": self.session,
            "sampling": self.sampling,
            "conventions": self.coord_conventions,
        }


def build_manifest(
    entries: Iterable[Mapping[str, Any]],
    *,
    sampling: SamplingConfig | Mapping[str, Any] | None = None,
    session_metadata: Mapping[str, Any] | None = None,
    coord_conventions: Mapping[str, Any] | None = None,
) -> SessionManifest:
    """A manifest from each track's `to_manifest()`, refused if the tracks cannot share a file."""
    tracks = json.loads(to_json([dict(entry) for entry in entries], "A track's manifest entry"))
    if not all(isinstance(entry.get("type"), str) and isinstance(entry.get("group"), str) for entry in tracks):
        raise InputError("Each entry of a manifest needs a `type` and a `group`.")
    check_groups(entry["group"] for entry in tracks)
    chosen: Any = sampling or SamplingConfig()
    return SessionManifest(
        tracks,
        dict(session_metadata or {}),
        asdict(chosen) if isinstance(chosen, SamplingConfig) else dict(chosen),
        dict(coord_conventions or CONVENTIONS),
    )


def check_groups(groups: Iterable[str]) -> None:
    """Refuse groups that are equal or nested: Isaac Sim's reader takes every member of a group for a channel."""
    seen = {"simtake": "what simtake itself stores"}
    for group in sorted(groups, key=len):
        if group in seen and group != "simtake":
            raise InputError(f"Two tracks have the group {group!r}.")
        parts = group.split("/")
        for outer in ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if outer in seen:
                raise InputError(f"The group {group!r} lies inside that of {seen[outer]}. Choose another.")
        seen[group] = f"the track {group!r}"


def write_manifest(file: h5py.File, manifest: SessionManifest) -> None:
    """Write a manifest into an open HDF5 file, in place of any that it has."""
    file.attrs["schema_version"] = SCHEMA_VERSION
    for name in _DOCUMENTS:
        file.require_group("manifest").pop(name, None)
        file["manifest"][name] = to_json(getattr(manifest, name), sort_keys=True)


def read_manifest(file: h5py.File) -> SessionManifest:
    """The manifest of an open HDF5 file."""
    if (version := file.attrs.get("schema_version")) != SCHEMA_VERSION:
        raise InputError(f"Cannot read {file.filename}: its schema_version is {version}, not {SCHEMA_VERSION}.")
    guarded = GuardedFile(Path(file.filename), file)
    return SessionManifest(*(guarded.document(f"/manifest/{name}") for name in _DOCUMENTS))
