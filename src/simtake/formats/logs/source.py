"""The one road from logs to takes: a reader's `JointLog`s and a model become a recording."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.core import checks, limits
from simtake.core.errors import InputError, listing
from simtake.core.lazy import Array, LazyArray, LazyList, lazy_poses, paired_poses
from simtake.core.scratch import scratch_folder
from simtake.core.series import Series, checked_times
from simtake.core.take import Recording, Take
from simtake.formats.logs import units
from simtake.formats.logs.binding import BY_ORDER, Binding, bind, joints_without_model, unit_of
from simtake.formats.logs.joint_log import BINDING, ROOT, UNITS, JointLog, check_finite
from simtake.formats.registry import ReadRequest
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.store.to_takes import table_columns, usual_rate
from simtake.usd.names import unique_identifiers

if TYPE_CHECKING:
    from simtake.formats.figures import Figure


@dataclass(eq=False)
class LogSource:
    """A file of logs that is being opened, with the user's options. Its reader ends by calling `recording`.

    Attributes:
        model: The user's. A reader sets it if the file has a model of its own and the user gave none. Such a
            model may name only the files that the log may.
        model_name: What messages call such a model, since its file is a temporary one.
    """

    request: ReadRequest
    model: Path | None = None
    joints: Sequence[str] | None = None
    degrees: bool | None = None
    normalized: float | None = None
    quaternion_order: str | None = None
    control_rate: float | None = None
    model_name: str | None = None

    def __post_init__(self) -> None:
        if self.quaternion_order not in (None, "wxyz", "xyzw"):
            raise InputError(f"quaternion_order (--quaternion-order) is wxyz or xyzw, not {self.quaternion_order!r}.")
        if self.normalized is not None and (isinstance(self.normalized, bool) or not 0 < self.normalized < np.inf):
            raise InputError(f"normalized (--normalized) is the range's upper end, such as 100, not {self.normalized}.")
        if self.normalized and self.degrees is not None:
            raise InputError("Give only one of degrees (--degrees) and normalized (--normalized).")
        self._given_model = self.model
        self._poser = lru_cache(maxsize=1)(self._make_poser)

    def times(self, frames: int, stated: np.ndarray | float | None) -> np.ndarray:
        """A log's clock, from the times or the rate that its file states. The user's rate comes before either."""
        if frames > limits.FRAMES:
            raise InputError(f"{self.request.given} has {frames:,} frames, {limits.over('FRAMES')}.")
        if self.control_rate is None and isinstance(stated, np.ndarray):
            return stated
        if (rate := stated if self.control_rate is None else self.control_rate) is None:
            raise InputError(
                f"{self.request.given} has neither times nor a rate. Give its frames a second as control_rate= "
                "(--control-rate)."
            )
        return np.arange(frames) / checks.checked_rate(rate)

    def stated_order(self, what: str) -> str:
        """The user's order of quaternions, for a file that leaves it open. `what` says which: "columns 4 to 7"."""
        if self.quaternion_order is None:
            raise InputError(
                f"{self.request.given} does not say the order of the quaternion in {what}. Give quaternion_order= "
                "(--quaternion-order) as wxyz or xyzw."
            )
        return self.quaternion_order

    @cached_property
    def scratch(self) -> Path:
        """A folder that lasts as long as the takes do."""
        return scratch_folder(self)

    @cached_property
    def figure(self) -> "Figure | None":
        """The model, with the stage that shows it."""
        if self.model is None:
            return None
        from simtake.formats.figures import load_figure  # Only now is MuJoCo needed.

        carrier = None if self.model == self._given_model else self.request.confinement
        figure = load_figure(self.model, is_shown=self.request.is_shown, carrier=carrier)
        if name := self.model_name:
            return replace(figure, warnings=[each.replace(str(self.model), name) for each in figure.warnings])
        return figure

    def drop_model(self) -> None:
        """Go on without the file's own model, which has turned out to be of no use."""
        self.model = self.model_name = None
        for cached in ("figure", "model_joints"):
            self.__dict__.pop(cached, None)

    def recording(
        self,
        format: str,
        logs: Sequence[JointLog],
        *,
        metadata: Mapping[str, Any] | None = None,
        warnings: Sequence[str] = (),
        close: Callable[[], None] | None = None,
    ) -> Recording:
        """The logs, which may be lazy, as takes. The first is bound at once, so that a misfit is refused on opening."""
        take = lru_cache(maxsize=1)(lambda number: self.take(logs[number], number))
        takes = LazyList(len(logs), take)
        recording = Recording(self.request.path, format, takes, metadata=metadata, warnings=warnings, close=close)
        try:
            takes[:1]
        except BaseException:
            recording.close()
            raise
        return recording

    def take(self, log: JointLog, number: int = 0) -> Take:
        clock, figure = checked_times(log.times, f"The times of {self.request.given}"), self.figure
        start = float(clock[0]) if len(clock) else 0.0
        times, warnings = clock - start, [*log.fields.get("warnings", ()), *(figure.warnings if figure else ())]
        try:
            binding, values = self._joints(log, warnings)
        except InputError as error:
            where = f"{self.request.given}" + (f" on {self.model_name or self.model}" if self.model else "")
            raise InputError(f"{where}: {error}") from None
        posed = self._posed_bodies(log)
        paths, positions, wxyzs = self._poses(log, binding, values, posed)
        used = set(binding.columns.values())
        left = {name: place for place, name in enumerate(log.columns) if place not in used}
        columns = table_columns(log.values) if left and not log.is_observation else []
        channels = {name: Series(times, columns[place]) for name, place in left.items() if columns}
        channels |= {name: replace(each, times=each.times - start) for name, each in log.channels.items()}
        report = self._report(log, binding, list(left), posed)
        fields: Any = {"number": number, "fps": usual_rate(times), **log.fields, "warnings": warnings}
        fields["start_time"] = fields.get("start_time", 0.0) + start
        fields["events"] = [each._replace(time=each.time - start) for each in fields.get("events", ())]
        fields["provenance"] = {**fields.get("provenance", {}), BINDING: report}
        if figure:
            fields["stage"] = figure.stage
            fields["joint_prims"] = {name: each for name, each in figure.joint_prims.items() if name in binding.columns}
        else:
            stated = {"degrees": self.degrees, "normalized": self.normalized, "joints_given": self.joints is not None}
            of_file = {"columns": dict(log.units), "is_si": log.is_si, "in_order": log.is_in_order}
            fields["provenance"][UNITS] = stated | of_file
        return Take(
            paths=paths,
            times=times,
            positions=positions,
            wxyzs=wxyzs,
            joints=dict(zip(binding.columns, table_columns(values), strict=True)),
            channels=channels,
            **fields,
        )

    @cached_property
    def model_joints(self) -> dict[str, int]:
        """The ids of the model's hinges and slides, by name, in its order."""
        if not self.figure:
            return {}
        from simtake.formats.figures import scalar_joints

        return scalar_joints(self.figure.model)

    def _joints(self, log: JointLog, warnings: list[str]) -> tuple[Binding, Array]:
        """The bound joints, and their (T, J) values in radians and metres."""
        is_open = log.is_observation and self.figure and self.joints is None
        binding = self._observed_binding(log, warnings) if is_open else self.binding(log)
        places = np.array(list(binding.columns.values()), int)
        joints = [self._logged_joint(log, name, log.columns[place]) for name, place in binding.columns.items()]
        factors, offsets = np.reshape(
            [units.conversion(each, self.degrees, self.normalized) for each in joints], (-1, 2)
        ).T
        is_plain = (factors == 1).all() and not offsets.any()

        def read(start: int, stop: int) -> np.ndarray:
            rows = np.asarray(log.values[start:stop]).take(places, axis=1)
            return rows if is_plain else rows * factors + offsets

        values = LazyArray((len(log.times), len(places)), np.float64, read)
        is_stated = self.degrees is not None or self.normalized or all(each.unit for each in joints)
        if self.degrees is not False and (
            cause := units.beyond_limits(joints, units.sample_of(values), is_si=log.is_si or bool(is_stated))
        ):
            if is_stated:
                warnings.append(f"In radians and metres, {cause}")
            elif self.figure:
                raise InputError(units.unsettled(cause))
            else:
                warnings.append(
                    f"The joints are only channels, since their unit is not known: {units.unsettled(cause)}"
                )
                return Binding({}, binding.rule), np.empty((len(log.times), 0))
        if binding.targets:
            warnings.append(f"Only targets were logged for {listing(binding.targets)}, so those are shown.")
        return binding, values

    def _observed_binding(self, log: JointLog, warnings: list[str]) -> Binding:
        """An observation need not fit the model, and may fit its order by chance. Either gives a warning."""
        try:
            binding = self.binding(log) if log.columns or log.bodies else None
        except InputError as error:
            warnings.append(f"The observation does not move {self.model}: {error}")
            return Binding({}, "by name")
        if binding is None:
            warnings.append(
                f"Nothing says which numbers of the observation are joints, so it does not move {self.model}. "
                "Name them as column=joint with joints= (--joints)."
            )
        elif binding.rule == BY_ORDER:
            warnings.append(
                "The observation is taken for the model's joints in their order, only because they are as many. "
                "Confirm or correct that with joints= (--joints)."
            )
        return binding or Binding({}, "by name")

    def binding(self, log: JointLog) -> Binding:
        """Which columns are which joints. Only the log's names are looked at."""
        if log.binding:
            return log.binding
        if not self.figure:
            return joints_without_model(log.columns, self.joints, are_joints=log.are_joints)
        from simtake.formats.logs.posing import mimics

        if self.joints is None and log.bodies and not (log.columns and self.model_joints):
            return Binding({}, "by name")
        following = mimics(self.figure.model)
        driven = [name for name, joint in self.model_joints.items() if joint not in following]
        return bind(log.columns, list(self.model_joints), self.joints, driven, in_order=log.is_in_order)

    def _logged_joint(self, log: JointLog, name: str, column: str) -> units.LoggedJoint:
        unit = log.units.get(column) or (None if log.are_joints or column == name else unit_of(column))
        joint = units.LoggedJoint(column, unit, is_percentage=column in log.percentages)
        if not self.figure:
            return joint
        from simtake.physics.kinematics import HINGE

        model, index = self.figure.model, self.model_joints[name]
        bounds = tuple(model.jnt_range[index].tolist()) if model.jnt_limited[index] else None
        return replace(joint, is_angle=bool(model.jnt_type[index] == HINGE), limits=bounds)

    def _posed_bodies(self, log: JointLog) -> dict[int, int]:
        """By the id of a model's body, the place of its logged pose."""
        if not (figure := self.figure):
            return {}
        model = figure.model
        known = {path.rpartition("/")[2]: body for body, path in figure.paths.items()}
        known |= {model.body(body).name: body for body in figure.paths} | {p: b for b, p in figure.paths.items()}
        known[ROOT] = max(figure.trees, key=lambda tree: len(tree.joints)).bodies[0] if figure.trees else 0
        found = {known.get(name) or known.get(name.rpartition("/")[2]): place for place, name in enumerate(log.bodies)}
        return {body: place for body, place in found.items() if body}

    def _poses(
        self, log: JointLog, binding: Binding, values: Array, posed: Mapping[int, int]
    ) -> tuple[tuple[str, ...], Array, Array]:
        """The model's bodies, and then the logged ones that it lacks."""
        own = self.figure.paths if self.figure else {}
        loose = [place for place in range(len(log.bodies)) if place not in posed.values()]
        names = [log.bodies[place] or "root" for place in loose]
        unique = unique_identifiers(names, [path.removeprefix("/World/") for path in own.values()])
        paths = [name if name.startswith("/") else f"/World/{each}" for name, each in zip(names, unique, strict=True)]
        joints = tuple(self.model_joints[name] for name in binding.columns) if own else ()
        columns = [log.columns[place] for place in binding.columns.values()]
        poser = partial(self._poser, joints, tuple(posed.items()))

        def read(start: int, stop: int) -> Poses:
            logged = self._logged_poses(log, start, stop)
            if not own:
                return logged
            check_finite(rows := values[start:stop], columns, start, self.request.given)
            poses = poser().poses(rows, logged)
            if not loose:
                return poses
            others = transforms.select(logged, loose)
            return np.hstack([poses[0], others[0]]), np.hstack([poses[1], others[1]])

        # The model's poses are made afresh by each read, so they need not be copied.
        positions, wxyzs = (paired_poses if own else lazy_poses)(len(log.times), len(own) + len(loose), read)
        positions.basis = wxyzs.basis = [values, *([log.positions, log.wxyzs] if log.bodies else [])]
        return (*own.values(), *paths), positions, wxyzs

    def _logged_poses(self, log: JointLog, start: int, stop: int) -> Poses:
        if not log.bodies:
            return np.empty((stop - start, 0, 3)), np.empty((stop - start, 0, 4))
        positions, wxyzs = (np.asarray(each[start:stop], np.float64) for each in (log.positions, log.wxyzs))
        checks.check_poses(
            positions,
            wxyzs,
            lambda row, at: f"{log.bodies[at] or 'The root'} in {self.request.given} at frame {start + row}",
        )
        return positions, transforms.normalized(wxyzs)

    def _make_poser(self, joints: Sequence[int], posed: Sequence[tuple[int, int]]) -> Any:
        from simtake.formats.logs.posing import Poser

        assert self.figure
        return Poser(self.figure.model, list(self.figure.paths), joints, dict(posed))

    def _report(self, log: JointLog, binding: Binding, left: list[str], posed: Mapping[int, int]) -> dict[str, Any]:
        """What `info` says was bound to what, and what was left."""
        paths = self.figure.paths if self.figure else {}
        return {
            "model": self.model_name or (self.model and str(self.model)),
            "rule": binding.rule,
            "joints": {joint: log.columns[place] for joint, place in binding.columns.items()},
            "bodies": {paths[body]: log.bodies[place] or "the root's pose" for body, place in posed.items()},
            "unbound_joints": [joint for joint in self.model_joints if joint not in binding.columns],
            "unbound_columns": left,
        }
