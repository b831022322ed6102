"""The engines of a Gymnasium recording: one for each scene."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from simtake.capture.engine import Engine, discarded_on_failure
from simtake.core.diagnostics import deferring
from simtake.store import folders, scenes
from simtake.store.journal.writer import JournalWriter
from simtake.store.overwrite import succeed


class SceneEngines:
    """Stands for one engine: `with` commits what has been added to any of them.

    The first records into the folder itself. When there is a second, it moves into `scene_1`.

    Attributes:
        path: The recording's folder, as users know it.
        unused: The engines that have no episode, new or earlier.
    """

    def __init__(self, first: Engine, *, fsync: bool) -> None:
        self.first, self.path, self.unused = first, first.path, set[Engine]()
        self._all, self._folder, self._fsync = [first], first.journal.path.parent, fsync

    def __enter__(self) -> None:
        self.first.__enter__()

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            for each in self._all:
                each.__exit__(failure)
        except BaseException:
            for each in self._all:
                each.journal.abort()
            raise

    @contextmanager
    def adding(self) -> Iterator[Engine]:
        """An engine to set up. It becomes a scene at once as the block ends, so a kill leaves a folder that opens."""
        folder, count = self._folder, len(self._all)
        with folders.changing(folder / folders.SESSION) as change:
            scratch = change.scratch(home := folder / scenes.scene_name(count))
            with discarded_on_failure(journal := JournalWriter(scratch / folders.JOURNAL, fsync=self._fsync)):
                yield (engine := Engine(scratch, journal))
                change.move(scratch, home)
                with ExitStack() as moves:
                    moves.enter_context(_moving(engine, home))
                    if count == 1:
                        moves.enter_context(_moving(self.first, first := folder / scenes.scene_name(0)))
                        for each in folders.visible(folder):
                            if folders.is_own(each.name):
                                change.move(each, first / each.name)
                    change.draft(folder / scenes.SCENES).write_text(scenes.manifest(range(count + 1)))
                    change.commit()
        self._all.append(engine)

    def close(self, *, whole: bool = True) -> None:
        """Finish each scene, as `Engine.close` does. One that never had an episode is left out."""
        if len(self._all) == 1:
            self.first.close(whole=whole)
            return
        used = [each for each in self._all if each not in self.unused] or self._all
        with deferring():
            with ExitStack() as journals:
                for each in self._all:
                    journals.callback(each.journal.close)
                for each in used:
                    each.close()
            with folders.changing(self._folder / folders.SESSION) as change:
                for each in set(self._all).difference(used):
                    change.remove(each.folder)
                change.draft(self._folder / scenes.SCENES).write_text(scenes.manifest(map(self._all.index, used)))
            if self._folder != self.path:
                succeed(self._folder, self.path, whole=whole)


@contextmanager
def _moving(engine: Engine, folder: Path) -> Iterator[None]:
    with engine.journal.moving(folder / folders.JOURNAL):
        yield
    engine.folder = engine.path = folder
