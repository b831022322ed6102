"""Both runs of a failed golden test as recordings on the current model, and the command that shows them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import mujoco
import numpy as np

from simtake.capture.engine import new_engine
from simtake.capture.simulation_folder import open_simulation
from simtake.core.diagnostics import collecting
from simtake.golden.differences import placing_of
from simtake.golden.run import Run
from simtake.golden.run_log import STATE_STRIDE, RunLog
from simtake.physics.callbacks import without_callbacks
from simtake.physics.state import Snapshot
from simtake.replay.tolerance import Tolerance
from simtake.store.journal.blocks import STEP_ROW, UNCHECKED, Block, note


def save_both(golden: Run, log: RunLog, folder: Path, tolerance: Tolerance) -> str:
    """Write the recordings `current` and `golden` into `folder`. Returns the shell command that compares them."""
    with collecting(), without_callbacks():
        _save(log.model, log.blocks, folder / "current")
        _save(log.model, _golden_blocks(golden, log), folder / "golden")
    words = [*_program(), "studio", str(folder / "current"), "--compare", str(folder / "golden")]
    for kind, value in (tolerance.given() if tolerance else {"default": 0.0}).items():
        words += [f"--{kind}-tolerance".replace("default-", ""), str(value).removesuffix(".0")]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _program() -> list[str]:
    """`simtake`, if a shell would find the one of this environment, which need not be activated."""
    found = shutil.which("simtake")
    is_ours = found is not None and Path(found).parent == Path(sys.executable).parent
    return ["simtake"] if is_ours else [sys.executable, "-m", "simtake"]


def _save(model: mujoco.MjModel, blocks: Iterable[Block], out: Path) -> None:
    blocks, scratch, state = list(blocks), mujoco.MjData(model), Snapshot(model)
    state.raw[:] = blocks[0].state
    state.write(scratch)
    with new_engine(out, overwrite=False, fsync=False) as engine:
        fps = 1 / (STATE_STRIDE * model.opt.timestep)
        open_simulation(engine, model, scratch, files=[], fps=fps, bake=False, metadata=None)
        with engine:
            engine.begin(0.0)
            for block in blocks:
                engine.journal.add_block(0, block)
            engine.end()
    engine.close()


def _golden_blocks(golden: Run, log: RunLog) -> Iterator[Block]:
    """The kept states are the frames, so that what is shown is what the golden run did, and no new simulation."""
    layout = log.layout
    (columns, places), given = layout.shared(golden.inputs), Snapshot(log.model)
    done, began = 0, 0.0
    for mark, time, state in zip(golden.marks, golden.clock().tolist(), layout.whole_states(golden), strict=True):
        rows, notes = [], [note("checkpoint", time, state.tobytes())] * mark.is_set
        if not mark.steps:
            given.state[:] = state
            notes.append(_placing_note(golden, 0, 0.0))
        starts = np.linspace(began, time, mark.steps - done, endpoint=False).tolist()
        for step, start in enumerate(starts, done):
            applied = given.applied.tobytes()
            given.state[places] = golden.inputs.rows[step, columns]
            notes += [note("applied", start, given.applied.tobytes())] * (given.applied.tobytes() != applied)
            notes.append(_placing_note(golden, step, start) if step else b"")
            rows.append(STEP_ROW.pack(start, 1, UNCHECKED, 0, 0) + given.ctrl.tobytes())
        yield Block(time, state.tobytes(), len(rows), b"".join(rows), b"".join(notes))
        done, began = mark.steps, time


def _placing_note(golden: Run, step: int, time: float) -> bytes:
    edits = placing_of(golden.model.get(step, {}))
    return note("edits", time, json.dumps(edits).encode()) if edits else b""
