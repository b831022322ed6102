"""What each frame of a dataset holds. Every episode must offer the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simtake.core.channels import ENDS, REWARDS, SUCCESSES
from simtake.core.errors import InputError, listing
from simtake.core.take import Take
from simtake.formats.lerobot.cameras import Camera
from simtake.formats.lerobot.states import Part, first_sample, state_at
from simtake.formats.steps import Steps, label

STATE, ACTION, REWARD, SUCCESS = "observation.state", "action", "next.reward", "next.success"

_OUTCOMES = {
    REWARD: REWARDS,
    "next.done": ENDS,
    "next.truncated": ("truncated",),
    SUCCESS: SUCCESSES,
}
_TASKS = ("task", "instruction", "language_instruction")


@dataclass(frozen=True)
class Features:
    """The sources of one episode's features. `outcomes` has the channels of each, such as `next.reward`."""

    state: tuple[Part, ...]
    action_sources: tuple[str, ...]
    action_names: tuple[str, ...]
    cameras: tuple[Camera, ...]
    outcomes: Mapping[str, tuple[str, ...]]

    @property
    def names(self) -> dict[str, list[str]]:
        """Of the numbers in each vector."""
        return {STATE: [name for part in self.state for name in part.names], ACTION: list(self.action_names)}

    @property
    def observed(self) -> list[str]:
        """The channels that observations come from."""
        channels = [part.source for part in self.state if part.kind == "channel"]
        return channels + [camera.source for camera in self.cameras if not camera.is_rendered]

    @property
    def uses_frames(self) -> bool:
        """Whether any observation comes from the recorded poses or joints."""
        return any(part.kind != "channel" for part in self.state) or any(each.is_rendered for each in self.cameras)

    def unused(self, take: Take) -> list[str]:
        """The channels that have no place in the dataset."""
        used = {*self.observed, *self.action_sources, *(name for each in self.outcomes.values() for name in each)}
        return [name for name in take.channels if name not in used and name != _task_channel(take)]

    def columns(self, take: Take, steps: Steps) -> dict[str, np.ndarray]:
        """The state, the action and the outcomes of each step."""
        with np.errstate(over="ignore"):
            columns = {STATE: state_at(take, self.state, steps).astype(np.float32)} if self.state else {}
            columns[ACTION] = steps.actions.astype(np.float32)
            for key, channels in self.outcomes.items():
                total = np.sum([steps.totals(take.channels[name], name) for name in channels], axis=0)
                columns[key] = total.astype(np.float32) if key == REWARD else total > 0
        for key, values in columns.items():
            if not (finite := np.isfinite(values).reshape(len(values), -1)).all():
                row, column = np.argwhere(~finite)[0]
                raise InputError(
                    f"{label(take)}: at {steps.times[row]:g} s, {self.names.get(key, [key])[column]} is not finite "
                    "as a float32 (NaN or infinity), which would spoil the statistics. Drop or trim that episode."
                )
        return columns


def outcome_channels(take: Take) -> dict[str, tuple[str, ...]]:
    """The rewards and end flags that a take has."""
    numeric = {name for name, series in take.channels.items() if "/" not in name and _kind(series) in "fiub"}
    found = {key: tuple(name for name in names if name in numeric) for key, names in _OUTCOMES.items()}
    return {key: names for key, names in found.items() if names}


def check_alike(first: Take, expected: Features, take: Take, found: Features) -> None:
    """Refuse an episode whose features are not the first one's."""
    ours, theirs = _described(expected), _described(found)
    for what, option in (("state", "--state"), ("action", "--action"), ("cameras", "--cameras"), ("outcomes", "")):
        if (a := ours[what]) != (b := theirs[what]):
            extra, missing = [each for each in b if each not in a], [each for each in a if each not in b]
            parts = [f"has {listing(extra)}"] * bool(extra) + [f"lacks {listing(missing)}"] * bool(missing)
            advice = f"Choose what they share with {option}, or export" if option else "Export"
            raise InputError(
                f"All episodes of a dataset need the same {what}. {label(take)} "
                f"{' and '.join(parts) or 'has another order'}, unlike {label(first).lower()}. {advice} them apart."
            )


def tasks_of(take: Take, steps: Steps, shared: Mapping[str, Any]) -> Sequence[str]:
    """Each step's task: the episode's own, its instruction at that time, the recording's, or else an empty text."""
    own = _text(take.metadata, ["task"])
    if not own and (name := _task_channel(take)):
        series = take.channels[name]
        rows = steps.rows_before(series).tolist()
        texts = {row: str(series.values[row]).strip() for row in set(rows)}
        return [texts[row] for row in rows]
    return [own or _text(take.metadata, _TASKS) or _text(shared, _TASKS)] * len(steps)


def _text(metadata: Mapping[str, Any], keys: Sequence[str]) -> str:
    texts = (value.strip() for key in keys if isinstance(value := metadata.get(key), str))
    return next(filter(None, texts), "")


def _task_channel(take: Take) -> str | None:
    return next((name for name in _TASKS if take.channels.get(name) and _kind(take.channels[name]) == "U"), None)


def _kind(series: Any) -> str:
    return first_sample(series).dtype.kind


def _described(features: Features) -> dict[str, list[str]]:
    cameras = [f"{each.source} at {each.size[0]}x{each.size[1]}" for each in features.cameras]
    names = features.names
    return {"state": names[STATE], "action": names[ACTION], "cameras": cameras, "outcomes": list(features.outcomes)}
