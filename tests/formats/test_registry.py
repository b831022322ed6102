"""The table of formats agrees with the code that it names, and a new row is all that a new format needs."""

import inspect
from pkgutil import resolve_name

import numpy as np
import pytest

import simtake
from simtake.cli import run
from simtake.core.errors import InputError
from simtake.formats import registry
from simtake.formats.registry import READ_OPTIONS, READERS, WRITE_OPTIONS, WRITERS, Reader, Writer


@pytest.mark.parametrize("row", [*READERS, *WRITERS.values()], ids=lambda row: row.function)
def test_a_row_lists_the_options_of_its_function(row):
    _, *parameters = inspect.signature(resolve_name(row.function)).parameters.values()
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        assert {each.name for each in parameters} == {option.name for option in row.options}


@pytest.mark.parametrize(
    ("function", "rows", "options"),
    [(simtake.open, READERS, READ_OPTIONS), (simtake.export, WRITERS.values(), WRITE_OPTIONS)],
)
def test_every_option_is_declared_once_and_is_a_keyword_of_the_public_function(function, rows, options):
    assert {option for row in rows for option in row.options} == set(options.values())
    assert options.keys() <= inspect.signature(function).parameters.keys()


def read_heights(request, *, control_rate=1.0):
    heights = np.loadtxt(request.path)
    positions = np.outer(heights, [0, 0, 1])[:, None]
    wxyzs = np.tile([1.0, 0, 0, 0], (len(heights), 1, 1))
    take = simtake.Take.from_arrays(["/World/ball"], np.arange(len(heights)) / control_rate, positions, wxyzs)
    return simtake.Recording(request.path, "heights", [take])


def write_times(request, *, task=""):
    np.savetxt(request.file, request.episodes()[0].times, fmt="%g", header=task)


def test_a_new_row_reaches_the_commands_with_its_options(tmp_path, monkeypatch):
    reader = Reader("heights", f"{__name__}:read_heights", (".txt",), options=(READ_OPTIONS["control_rate"],))
    monkeypatch.setattr(registry, "READERS", (reader, *READERS))
    monkeypatch.setitem(WRITERS, "times", Writer(f"{__name__}:write_times", (".times",), (WRITE_OPTIONS["task"],)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fall.txt").write_text("3\n2\n0\n")
    assert run(["export", "fall.txt", "fall.times", "--control-rate", "4", "--task", "drop"]) == 0
    assert (tmp_path / "fall.times").read_text() == "# drop\n0\n0.25\n0.5\n"
    assert run(["diff", "fall.txt", "fall.txt", "--control-rate", "4"]) == 0
    with pytest.raises(InputError, match=r"robot \(--robot\) is for demonstrations, and fall.txt holds none"):
        simtake.open("fall.txt", robot="arm")
    with pytest.raises(InputError, match="as csv with task 'drop': that needs lerobot, times"):
        simtake.export(simtake.open("fall.txt"), "fall.csv", task="drop")
