"""`evaluate`: the runs of an experiment, one after another."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from simtake.core import progress
from simtake.core.errors import InputError, SimtakeError, listing, warn
from simtake.core.files import PathLike, existing
from simtake.evaluation.definitions import load_experiment
from simtake.evaluation.jobs import EpisodeJob, EpisodeResult, Keep
from simtake.evaluation.outputs import RunFolder, new_folder
from simtake.evaluation.planning import Plan, plan_runs
from simtake.evaluation.players import Player
from simtake.evaluation.report.page import Gallery, write_report
from simtake.evaluation.results import INTERRUPTED, PENDING, Evaluation, RunResult
from simtake.evaluation.scene_log import SceneLog, key_of, locked_scene_log
from simtake.parallel import Workers

Mapper = Callable[[Iterable[EpisodeJob]], Iterator[EpisodeResult]]


def evaluate(
    experiment_config: PathLike | Mapping[str, Any],
    output_base_dir: PathLike = "outputs",
    *,
    assets: PathLike | None = None,
    allow_code: bool = False,
    keep: Keep = "failures",
    workers: Workers | None = None,
    send: Sequence[PathLike] = (),
) -> Evaluation:
    """Run the policies of an experiment, and write their results and a report.

    Every run is checked before the first starts. A run that fails after that is marked `failed`, and the rest go on.
    If the process is killed, `recover` writes the results and the report of the episodes that finished.

    Args:
        experiment_config: A definition in Isaac Lab Arena's YAML, or a dictionary of the same.
        output_base_dir: The results go into a new folder in this one, named by date and time.
        assets: A registry of assets, for the runs that name none of their own.
        allow_code: Run the policies and success functions that the definition and its specs name.
        keep: Which episodes to keep a recording of: `failures`, `all` or `none`.
        workers: Who runs the episodes; see `simtake.workers`. The results are the same.
        send: Further files and folders that a policy reads, such as its weights, for workers on other machines.
    """
    if keep not in get_args(Keep):
        raise InputError(f"keep is one of {listing(get_args(Keep))}, not {keep!r}.")
    experiment = load_experiment(experiment_config)
    plans = plan_runs(experiment, None if assets is None else str(existing(assets)), allow_code, keep)
    workers, sent = workers or Workers(), [existing(path) for path in send]
    workers.start()
    runs = {plan.setup.name: _pending(plan) for plan in plans}
    evaluation = Evaluation(experiment.name, new_folder(output_base_dir), runs)
    galleries = {name: Gallery() for name in runs}
    with locked_scene_log(evaluation.path) as log:
        try:
            for plan, (name, result) in zip(plans, runs.items(), strict=True):
                result.start_timestamp_ns = time.time_ns()
                evaluation.save()
                play = partial(workers.map, Player.of(plan.setup, plan.environment, workers, sent))
                _run(plan, result, RunFolder(evaluation.path, name), log, galleries[name], play)
            evaluation.save()
            write_report(evaluation, galleries)
        except KeyboardInterrupt as stop:
            # A recorder's note would name a scratch folder, which has gone.
            stop.__notes__ = [f"The episodes that finished are in {evaluation.path}."]
            for result in runs.values():
                result.error = INTERRUPTED if result.unfinished else result.error
            evaluation.save()
            write_report(evaluation, galleries, players=False)
            log.remove()
            raise
        log.remove()
    return evaluation


def _pending(plan: Plan) -> RunResult:
    """Every run is in the result file from the start, so that the file of a killed evaluation cannot look whole."""
    run = plan.run
    return RunResult(plan.setup.name, plan.environment.name, run.environment.type, run.policy.type, error=PENDING)


def _run(plan: Plan, result: RunResult, folder: RunFolder, log: SceneLog, gallery: Gallery, play: Mapper) -> None:
    told: set[str] = set()
    try:
        for rebuild in range(plan.run.num_rebuilds):
            result.rebuilds.append([])
            folder.begin(rebuild)
            for episode in _episodes(plan, rebuild, play):
                log.add(key_of(result.name, episode.row), episode.outlines)
                result.rebuilds[-1].append(row := folder.add(episode))
                gallery.add(row, episode.outlines)
                for message in itertools.filterfalse(told.__contains__, episode.warnings):
                    told.add(message)
                    warn(message)
        result.status, result.error = "completed", None
    except (Exception, SystemExit) as error:
        result.error = str(error) if isinstance(error, SimtakeError) else f"{type(error).__name__}: {error}"
    finally:
        result.end_timestamp_ns = time.time_ns()


def _episodes(plan: Plan, rebuild: int, play: Mapper) -> Iterator[EpisodeResult]:
    jobs, count, steps = plan.jobs(rebuild), plan.episodes_in(rebuild), plan.run.rollout_limit.num_steps or 0
    with progress.task(plan.setup.name, count or steps) as advance:
        for episode in play(itertools.islice(jobs, count)) if count else _within(steps, jobs, plan, play):
            yield episode
            advance(1 if count else episode.row["episode_length"])


def _within(steps: int, jobs: Iterator[EpisodeJob], plan: Plan, play: Mapper) -> Iterator[EpisodeResult]:
    """The episodes that end within so many steps in all. Each round holds only episodes that are sure to start."""
    while steps:
        for episode in play(itertools.islice(jobs, math.ceil(steps / plan.setup.max_steps))):
            if episode.row["episode_length"] > steps:
                warn(
                    f"{plan.setup.name}: num_steps ends {steps} steps into an episode, which is therefore not counted."
                )
                return
            steps -= episode.row["episode_length"]
            yield episode
