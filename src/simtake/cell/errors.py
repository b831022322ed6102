"""The errors of a cell. Each is a `ValueError`, which is what botrail raises."""

from simtake.core.errors import InputError, UnknownNameError


class NotInCellError(UnknownNameError, InputError):
    """There is no robot, link, joint, obstacle, frame or motion of that name."""


class PlanningError(InputError):
    """A goal is out of reach, out of limits or in collision, or no way to it was found."""
