"""The words of a cycle: `seq.motion(...)`, `seq.elapsed(...)`, `seq.Conveyor(...)`."""

from simtake.cell.cycles.actions import attach, detach, hide, set_signal, show, start, stop
from simtake.cell.cycles.conditions import all_of, any_of, done, elapsed, signal
from simtake.cell.cycles.devices import Conveyor, Sensor
from simtake.cell.cycles.moves import motion, ramp
from simtake.cell.cycles.running import CycleError
from simtake.cell.cycles.sequences import simulate
from simtake.cell.cycles.vehicles import Vehicle

__all__ = [
    "Conveyor",
    "CycleError",
    "Sensor",
    "Vehicle",
    "all_of",
    "any_of",
    "attach",
    "detach",
    "done",
    "elapsed",
    "hide",
    "motion",
    "ramp",
    "set_signal",
    "show",
    "signal",
    "simulate",
    "start",
    "stop",
]
