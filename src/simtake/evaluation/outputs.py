"""The files that a run writes as its episodes finish."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from simtake.core.files import PathLike, replacing, writing
from simtake.evaluation.jobs import EpisodeResult
from simtake.evaluation.results import Row
from simtake.formats.folder import ASSETS, dated_folder

TAKES = "takes"


def new_folder(base: PathLike) -> Path:
    """Make `<base>/<date and time>`, with a number after it if another evaluation has that second."""
    return dated_folder(Path(base).expanduser().absolute())


def rows_file(root: Path, run: str, rebuild: int) -> Path:
    return root / run / f"episode_results_rebuild{rebuild}.jsonl"


def recording_name(run: str, row: Row) -> str:
    """Where an episode's recording is kept, from the evaluation's folder."""
    return f"{run}/{TAKES}/rebuild{row['rebuild']}_episode{row['episode_index']:06d}"


class RunFolder:
    """A row is written only once its recording is whole, and in one piece, so a kill loses no finished episode."""

    def __init__(self, root: Path, name: str) -> None:
        self._root, self._name = root, name
        self._assets: dict[bytes, Path] = {}

    def begin(self, rebuild: int) -> None:
        """Make a rebuild's file of rows."""
        with writing(file := self._rows(rebuild)):
            file.parent.mkdir(exist_ok=True)
            file.touch()

    def add(self, episode: EpisodeResult) -> Row:
        """Store an episode, and return its row, which now says where the recording is."""
        row = dict(episode.row)
        if episode.files:
            row["recording"] = recording_name(self._name, row)
            self._store(self._root / row["recording"], episode.files)
        with writing(file := self._rows(row["rebuild"])), file.open("ab", buffering=0) as rows:
            rows.write(json.dumps(row).encode() + b"\n")
        return row

    def _rows(self, rebuild: int) -> Path:
        return rows_file(self._root, self._name, rebuild)

    def _store(self, folder: Path, files: Mapping[str, bytes]) -> None:
        """The model and meshes that recordings have in common take their room on the disk once."""
        digests = {name: hashlib.sha256(files[name]).digest() for name in files if name.startswith(f"{ASSETS}/")}
        with replacing(folder) as change:
            change.move(partial := change.scratch(folder), folder)
            for name, content in files.items():
                (file := partial / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    file.hardlink_to(self._assets[digests[name]])
                except (KeyError, OSError):
                    file.write_bytes(content)
        self._assets |= {digest: folder / name for name, digest in digests.items()}
