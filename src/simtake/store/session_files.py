"""From a journal to the session file beside it, which may be one that the journal continues."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from simtake.core.diagnostics import warn_all
from simtake.core.errors import InputError, WriteError
from simtake.core.files import HDF5_SUFFIXES, Replacement, free_name, once_free, writing
from simtake.core.lazy import LazyList
from simtake.store.concatenation import joined
from simtake.store.edits import selected
from simtake.store.hdf5.reader import read_session
from simtake.store.hdf5.writer import write_session
from simtake.store.journal.reader import read_journal
from simtake.store.session import Header, Session
from simtake.store.tracks import in_wxyz

SUFFIX = ".journal"


def journal_of(session: Path) -> Path:
    return session.with_suffix(SUFFIX)


def session_file(journal: Path, header: Header) -> Path:
    return journal.with_suffix(".h5" if header.facts.get("suffix") == ".h5" else ".hdf5")


def finished_session(journal: Path) -> Path | None:
    """The session file that lies beside a journal, under its name."""
    return next((file for file in map(journal.with_suffix, HDF5_SUFFIXES) if file.is_file()), None)


def read_unfinished(journal: Path) -> tuple[Session, bool]:
    """All that the session will hold once it is built, and whether the journal is damaged.

    A journal that continues a session says how many episodes that had. A session that has been rebuilt already has
    more, and those are passed over, so building twice gives the same file.
    """
    session, damaged = read_journal(journal)
    facts = dict(session.header.facts)
    if (continues := facts.pop("continues", None)) is None:
        return session, damaged
    try:
        earlier = in_wxyz(read_session(session_file(journal, session.header)))
    except BaseException:
        session.close()
        raise
    own = session.episodes
    fresh = LazyList(len(own), lambda number: replace(own[number], facts=continues["facts"]))
    whole = joined([selected(earlier, range(continues["episodes"])), replace(session, episodes=fresh)])
    if len(earlier.episodes) < continues["episodes"] or earlier.header.session_id != session.header.session_id:
        whole.close()
        raise InputError(f"{journal} continues another session than the one that is now in {earlier.path}.")
    facts |= {"baked": continues["episodes"], "views": whole.header.facts.get("views", {})}
    header = replace(whole.header, metadata=session.header.metadata, facts=facts)
    return replace(whole, path=journal, header=header), damaged


def build(change: Replacement, journal: Path) -> tuple[Path, bool]:
    """Write the session. Returns its path, and whether the journal was damaged."""
    session, damaged = read_unfinished(journal)
    path = session_file(journal, session.header)
    with closing(session), writing(path):
        write_session(session, change.draft(path))
        change.commit()
    warn_all(session.warnings)
    return path, damaged


@contextmanager
def recoverable(folder: Path) -> Iterator[None]:
    """A write that fails while a journal is being finished leaves the journal, and its error says so."""
    try:
        yield
    except WriteError as error:
        raise WriteError(f"{error} No frame is lost: afterwards, run `simtake recover` on {folder}.") from error


def retire(journal: Path, unlock: Callable[[], None], damaged: bool) -> None:
    """Remove a journal whose session has been built. A damaged one may hold more than was read, so it is kept."""
    unlock()  # Windows cannot remove a file that is open.
    with writing(journal):
        if damaged:
            once_free(lambda: journal.replace(damaged_name(journal)))
        else:
            once_free(lambda: journal.unlink(missing_ok=True))


def damaged_name(journal: Path) -> Path:
    return free_name(journal.with_name(f"{journal.name}.damaged"))
