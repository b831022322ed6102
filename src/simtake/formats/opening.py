"""`open`: any supported file or folder as a recording."""

from pathlib import Path

from simtake.core.errors import InputError, listing
from simtake.core.files import PathLike, existing
from simtake.core.poses import Units
from simtake.core.take import Recording
from simtake.formats import folder as layout
from simtake.formats.journal.lock import is_locked
from simtake.formats.journal.reader import read_journal
from simtake.formats.session.model import Session
from simtake.formats.session.takes import takes_of

_USD = (".usd", ".usda", ".usdc", ".usdz")
_HDF5 = (".hdf5", ".h5")


def open(path: PathLike, *, stage: PathLike | None = None) -> Recording:
    """Open a recording folder, an HDF5 session or a USD file. Nothing is changed, and poses are read on demand.

    Args:
        path: A folder whose recorder was killed, or is still running, gives the frames so far. A folder of Stage
            Recorder takes gives one take for each.
        stage: The USD scene that the motion belongs to, if the file lacks one or another is wanted. A layer of
            overs finds a `Stage.usd` beside it unaided.
    """
    source = existing(path)
    scene = None if stage is None else existing(stage)
    if scene and scene.suffix.lower() not in _USD:
        raise InputError(f"The stage must be a USD file ({listing(_USD)}), and {stage} is not.")
    if source.is_dir():
        if takes := _open_takes(source, scene):
            return takes
        source = _main_file(source)
    if source.name == layout.JOURNAL:
        return _open_journal(source, scene)
    if source.suffix.lower() in _HDF5:
        from simtake.formats.session.reader import read_session

        return open_session(read_session(source), scene)
    if source.suffix.lower() in _USD:
        from simtake.formats.usd import open_usd

        return open_usd(source, scene)
    hint = " To simulate a model, use `simtake record`." if source.suffix.lower() in (".xml", ".mjcf", ".urdf") else ""
    raise InputError(f"Cannot open {path}: it is not a recording folder or a {listing(_USD + _HDF5)} file.{hint}")


def open_session(session: Session, stage: Path | None = None, *, check_assets: bool = True) -> Recording:
    """A session as a recording, on `stage` or else its own. Closing the recording closes the session."""
    header, folder = session.header, session.path.parent
    try:
        warnings = list(session.warnings)
        if check_assets:
            warnings += layout.asset_problems(folder, header.facts.get("assets", {}))
        stage = stage or (layout.file_within(folder, header.stage) if header.stage else None)
        if "meters_per_unit" in header.facts:
            units = Units(header.facts["meters_per_unit"], header.facts["up_axis"])
        elif stage:
            from simtake.usd.stages import open_stage, units_of

            units = units_of(open_stage(stage))
        else:
            units = Units()
            warnings.append(
                f"{session.path} has no stage, so metres and Z up are assumed. Name it with stage= (--stage)."
            )
    except BaseException:
        session.close()
        raise
    kind = "journal" if session.path.name == layout.JOURNAL else "HDF5 session"
    takes = takes_of(session, stage, units)
    return Recording(session.path, kind, takes, metadata=header.metadata, warnings=warnings, close=session.close)


def _open_takes(folder: Path, stage: Path | None) -> Recording | None:
    """The Stage Recorder takes of a folder that has no session."""
    if any((folder / name).is_file() for name in (layout.JOURNAL, layout.SESSION)):
        return None
    from simtake.formats.usd import open_takes

    return open_takes(folder, stage)


def _main_file(folder: Path) -> Path:
    for name in (layout.JOURNAL, layout.SESSION):
        if (folder / name).is_file():
            return folder / name
    others = [each.name for each in sorted(folder.glob("*")) if each.suffix.lower() in _USD + _HDF5]
    others += [each.parent.name for each in sorted(folder.glob(f"*/{layout.SESSION}"))]
    hint = f" Open one of these in it: {listing(others)}." if others else ""
    raise InputError(f"{folder} is not a recording folder: it has no {layout.SESSION}.{hint}")


def _open_journal(journal: Path, stage: Path | None) -> Recording:
    recording = open_session(read_journal(journal)[0], stage)
    if is_locked(journal):
        recording.warnings.append(f"{journal.parent} is still being recorded; these are its frames so far.")
    else:
        recording.warnings.append(f"{journal.parent} was never closed. Run `simtake recover` on it to finish it.")
    return recording
