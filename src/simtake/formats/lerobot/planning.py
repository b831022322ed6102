"""A first pass over the episodes, so that features that do not fit are refused before anything is rendered."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simtake.core.errors import InputError, listing
from simtake.core.take import Take
from simtake.formats.lerobot.cameras import Staged, chosen_cameras
from simtake.formats.lerobot.features import SUCCESS, Features, check_alike, outcome_channels, tasks_of
from simtake.formats.lerobot.pacing import Pace, natural_rate
from simtake.formats.lerobot.states import chosen_parts
from simtake.formats.steps import SLACK, Steps, are_on_frames, label, steps_of
from simtake.render.sizes import Size


@dataclass(frozen=True)
class Choices:
    """What the user asked for. `metadata` is the whole recording's."""

    fps: float | None
    state: Sequence[str] | None
    action: Sequence[str] | None
    task: str | None
    cameras: Sequence[str] | None
    size: Size | None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Episode:
    """One take's frames, all but their pictures."""

    take: Take
    steps: Steps
    columns: dict[str, np.ndarray]
    tasks: Sequence[str]


class Plan:
    """The features and the rate of a dataset, and the takes that it is made of."""

    def __init__(self, takes: Sequence[Take], choices: Choices) -> None:
        self._choices = choices
        self._notes: dict[str, list[int | None]] = {}
        self._staged: Staged = {}
        self.takes: list[Take] = []
        self.features: Features
        rates: list[float] = []
        unused: dict[str, None] = {}
        for place, given in enumerate(takes):
            take = self._labelled(given, place)
            if (rate := self._admit(take)) is not None:
                rates.append(rate)
                unused |= dict.fromkeys(self.features.unused(take))
        if not self.takes:
            raise InputError("There is nothing to export: no episode has an action with an observation before it.")
        self.pace, slowest = Pace.chosen(choices.fps, rates), min(rates)
        for take, rate in zip(self.takes, rates, strict=True):
            self.pace.check(take, rate, slowest)
        if self.features.cameras:  # Beside their videos, it costs little to learn of a NaN now.
            for take in self.takes:
                self._frames(take)
        self._unused = list(unused)
        self._has_events = any(take.events for take in self.takes)
        self._marks_success = SUCCESS not in self.features.outcomes and any(t.success is not None for t in self.takes)

    @property
    def warnings(self) -> list[str]:
        """What there is to say of the episodes so far."""
        noted = [f"{note} (episode{'s' * (len(of) > 1)} {listing(of, 4)})." for note, of in self._notes.items()]
        left_out = [f"the channel {name!r}" for name in self._unused] + ["events"] * self._has_events
        return noted + [f"The dataset does not hold {listing(left_out)}; the source keeps them."] * bool(left_out)

    def episodes(self) -> Iterator[Episode]:
        """Read the takes one at a time."""
        for take in self.takes:
            features, steps, columns, notes = self._frames(take)
            given = self._choices.task
            tasks = tasks_of(take, steps, self._choices.metadata) if given is None else [given] * len(steps)
            if self._marks_success:
                columns[SUCCESS] = (np.arange(len(steps)) == len(steps) - 1) & bool(take.success)
                notes += [f"The outcome is unknown, and {SUCCESS} is false"] * (take.success is None)
            if steps.unobserved:
                notes.append("Actions that began before the first observation are left out")
            if features.uses_frames and not are_on_frames(take, steps.times).all():
                notes.append("Some actions fall between recorded frames, so joints and poses are interpolated there")
            if given is None and not all(tasks):
                notes.append("There is no task, so its text is empty; task= (--task) gives one")
            for note in notes:
                self._note(note, take)
            yield Episode(take, steps, columns, tasks)

    def _frames(self, take: Take) -> tuple[Features, Steps, dict[str, np.ndarray], list[str]]:
        features, steps = self._read(take)
        steps, notes = self.pace.framed(steps)
        with _naming(take):
            return features, steps, features.columns(take, steps), notes

    def _labelled(self, take: Take, place: int) -> Take:
        names = {key: value for key, value in self._choices.metadata.items() if key == "action_names"}
        number = place if take.number is None else take.number
        return replace(take, number=number, metadata={**names, **take.metadata})

    def _admit(self, take: Take) -> float | None:
        """Add a take, if it has a step. Returns its rate."""
        if take.duration > SLACK:
            features, steps = self._read(take)
            if len(steps):
                if self.takes:
                    check_alike(self.takes[0], self.features, take, features)
                self.features = features
                self.takes.append(take)
                return natural_rate(take, steps) if self._choices.fps is None else steps.rate or self._choices.fps
        self._note("Episodes without a step are left out", take)
        return None

    def _read(self, take: Take) -> tuple[Features, Steps]:
        choices = self._choices
        with _naming(take):
            steps, state = steps_of(take, choices.action), chosen_parts(take, choices.state)
        cameras = chosen_cameras(take, choices.cameras, choices.size, self._staged)
        features = Features(state, steps.sources, steps.names, cameras, outcome_channels(take))
        if _is_cut_off(take, steps, features):
            steps = replace(steps.only(np.arange(len(steps) - 1)), end=float(steps.times[-1]))
        return features, steps.observed_by(take.channels[name] for name in features.observed)

    def _note(self, note: str, take: Take) -> None:
        self._notes.setdefault(note, []).append(take.number)


def _is_cut_off(take: Take, steps: Steps, features: Features) -> bool:
    """Whether the last action is one that a trim left behind: it begins as the take ends, and its outcome has gone."""
    if not len(steps) or steps.end > steps.times[-1] + SLACK:
        return False
    outcomes = [take.channels[name] for names in features.outcomes.values() for name in names]
    return bool(outcomes) and all(each.times.max(initial=0) <= steps.end + SLACK for each in outcomes)


@contextmanager
def _naming(take: Take) -> Iterator[None]:
    """Make a complaint about a channel say which episode it is in."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(label(take)):
            raise
        raise InputError(f"{label(take)}: {error}") from None
