"""Print every ratio as a row of the table in docs/performance.md. Names on the command line choose some."""

import platform
import sys
from importlib.metadata import version

import capturing
import gymnasium_steps
import playing
import sessions
import settling
import solving
import stage_recording
import usd_files

BENCHMARKS = [
    usd_files.export,
    usd_files.read,
    capturing.capture,
    capturing.mujoco_recording,
    capturing.memory,
    stage_recording.stage_frame,
    sessions.session_of_arrays,
    sessions.session_of_tracks,
    sessions.random_frame,
    sessions.session_size,
    playing.studio_seek,
    playing.studio_first_picture,
    solving.solving,
    settling.settling,
    settling.two_workers,
    gymnasium_steps.gymnasium_steps,
]

if __name__ == "__main__":
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(known)}.")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("usd-core", "mujoco", "numpy", "h5py"))
    print(f"{platform.machine()} {platform.system()}, Python {platform.python_version()}, {libraries}\n")
    print("| Job | simtake | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or known:
        print(known[name]().row(), flush=True)
