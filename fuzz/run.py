"""Fuzz the parsers that simtake has of its own. Any outcome but a result or a `SimtakeError` is a finding."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from targets import TARGETS

MEMORY_MB = 2048
SECONDS_PER_INPUT = 30
LARGEST_INPUT = 16384


class Outcome(NamedTuple):
    runs: int
    edges: int
    findings: list[str]


def fuzz(name: str, seconds: int, folder: Path) -> Outcome:
    """Run one target in a process of its own, whose home and temporary folder are `folder`."""
    (findings := folder / "findings").mkdir(parents=True)
    options = {
        "max_total_time": seconds,
        "timeout": SECONDS_PER_INPUT,
        "report_slow_units": SECONDS_PER_INPUT,
        "rss_limit_mb": MEMORY_MB,
        "max_len": LARGEST_INPUT,
        "len_control": 0,
        "mutate_depth": 2,  # After one fault, the parser seldom reaches a second.
        "artifact_prefix": f"{findings}{os.sep}",
    }
    command = [sys.executable, Path(__file__).resolve().with_name("worker.py"), name]
    command += [f"-{key}={value}" for key, value in options.items()]
    environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH") if key in os.environ}
    environment |= {"HOME": str(folder), "TMPDIR": str(folder), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (log := folder / "log.txt").open("wb") as output:
        status = subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output).returncode
    progress = re.findall(rb"^#(\d+)\s+\w+\s+cov: (\d+)", log.read_bytes(), re.MULTILINE) or [(0, 0)]
    found = [f"{each.read_text('utf-8').splitlines()[0]}\n    {each}" for each in sorted(findings.glob("*.txt"))]
    if status:
        found.append(f"The process crashed, or ran out of time or memory.\n    {log}")
    return Outcome(*map(int, progress[-1]), found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="target", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]!r}. Choose from {', '.join(TARGETS)}.")
    if arguments.seconds < 1:
        parser.error("--seconds must be 1 or more.")

    folder, findings = Path(tempfile.mkdtemp(prefix="simtake-fuzz-")), []
    try:
        print(f"{'Target':<14}{'Runs':>10}{'Edges covered':>16}{'Findings':>11}")
        for name in dict.fromkeys(arguments.names or TARGETS):
            outcome = fuzz(name, arguments.seconds, folder / name)
            print(f"{name:<14}{outcome.runs:>10,}{outcome.edges:>16,}{len(outcome.findings):>11}", flush=True)
            findings += [f"{name}: {finding}" for finding in outcome.findings]
    finally:
        if findings:
            print("", *findings, f"\nThe inputs are kept beside their tracebacks, in {folder}.", sep="\n")
        else:
            shutil.rmtree(folder)
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
