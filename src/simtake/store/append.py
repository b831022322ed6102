"""Adding episodes to a finished session. They go into a new journal, and the session is rebuilt from both."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from simtake.core.errors import InputError
from simtake.store import folders
from simtake.store.concatenation import matched
from simtake.store.hdf5.reader import read_session
from simtake.store.session import EPISODE_FACTS, Header


def continuation(earlier: Path, header: Header, scratch: Path, *, several: bool) -> Header:
    """The header for a journal that continues `earlier`, from the one that a new recording would have.

    Args:
        scratch: Where the files that `header` names are. A model that the folder lacks is copied from there.
        several: Whether the new episodes are of several environments.
    """
    folder, what = earlier.parent, f"{earlier} and the recording that would continue it"
    with closing(read_session(earlier)) as session:
        before, episodes = session.header, len(session.episodes)
        matched(before, header, what)
        if episodes and (session.episodes[0].env is not None) != several:
            raise InputError(f"{what} cannot be joined: only one of them is of several environments.")
    own = {key: header.facts.get(key) for key in EPISODE_FACTS}
    hashes = {}
    if own["model"]:
        model, source = (scratch / name if name else None for name in (own["model"], own["source"]))
        own |= folders.adopt_model(model, source, folder, folder / folders.ASSETS)
        adopted = (folder / own["model"]).parent
        names = [adopted / file.relative_to(model.parent) for file in model.parent.rglob("*")] if model else []
        hashes = {file.relative_to(folder).as_posix(): folders.sha256(file) for file in names if file.is_file()}
    facts = {
        **{key: value for key, value in header.facts.items() if key not in EPISODE_FACTS},
        **{key: value for key, value in before.facts.items() if key not in ("bake", "views", "suffix")},
        "assets": hashes | before.facts.get("assets", {}),
        "continues": {"episodes": episodes, "facts": own},
    }
    return replace(
        before, tracks=header.tracks, metadata={**before.metadata, **header.metadata}, facts=facts, attributes={}
    )
