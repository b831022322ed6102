"""All that a process needs to run the episodes of one run, in a form that can be sent to another machine."""

from collections.abc import Iterator, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from simtake.core.diagnostics import collecting
from simtake.evaluation.context import code_file, names_code
from simtake.evaluation.episodes import run_episode
from simtake.evaluation.jobs import EpisodeJob, EpisodeResult, Loaded, RunSetup, load_with
from simtake.layouts.environment import Environment
from simtake.parallel import Bundle, Workers


@dataclass
class Player:
    """Runs episodes. It carries the compiled scene, so the scene's files need not travel."""

    setup: RunSetup
    environment: Environment
    bundle: Bundle
    working_folder: Path | None
    """The sender's, in which the user's code expects to run, if this is for another process."""

    @classmethod
    def of(cls, setup: RunSetup, environment: Environment, workers: Workers, send: Sequence[Path]) -> "Player":
        """For these workers, with the user's code and recorded actions, and the files in `send`."""
        bundle = workers.bundle([*_files_of(setup), *send])
        return cls(setup, environment, bundle, Path.cwd() if workers.is_remote else None)

    def __call__(self, job: EpisodeJob) -> EpisodeResult:
        with chdir(self._here) if self.working_folder else nullcontext():
            return run_episode(self.setup, self._loaded, job)

    @cached_property
    def _here(self) -> Path:
        folder = self.bundle.find(self.working_folder or Path.cwd())
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def _loaded(self) -> Loaded:
        with collecting():  # Given when the run was checked.
            return load_with(self.setup.with_paths(self.bundle.find), self.environment)


def _files_of(setup: RunSetup) -> Iterator[Path]:
    """A user's function may import the modules beside it. One from an installed package is left to the workers."""
    if setup.policy.path:
        yield Path(setup.policy.path)
    for name in filter(names_code, [setup.policy.type, setup.success or "", *setup.code.values()]):
        top = Path.cwd() / name.rpartition(":")[0].partition(".")[0]
        if file := code_file(name):
            yield Path(file)
            yield from _modules_in(Path(file).parent)
        elif top.is_dir() or top.with_suffix(".py").is_file():
            yield from _modules_in(top.parent)
            yield from top.rglob("*.py")


def _modules_in(folder: Path) -> Iterator[Path]:
    yield from folder.glob("*.py")
    for package in folder.glob("*/__init__.py"):
        yield from package.parent.rglob("*.py")
