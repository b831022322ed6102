"""One target under atheris, in the working directory that `run.py` makes. It goes on after a finding."""

import hashlib
import os
import random
import resource
import shutil
import sys
import traceback
import warnings
from pathlib import Path

import atheris
from run import MEMORY_MB

from targets import TARGETS

_ADDRESS_SPACE = 3 * MEMORY_MB << 20  # Libraries reserve far more than they touch.
_BYTE_MUTATIONS = 0.25


def keep(error: Exception, data: bytes, findings: Path) -> None:
    """Save the first input that raises this kind of error at this line of simtake."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if "simtake" in Path(frame.filename).parts), frames[-1])
    kind = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    report = findings / f"{hashlib.sha256(kind.encode()).hexdigest()[:8]}.txt"
    if not report.exists():
        lines = [f"{kind}: {str(error)!a:.120}\n", *traceback.format_exception(error)]
        report.write_text("".join(lines), "utf-8", "backslashreplace")
        report.with_suffix(".input").write_bytes(data)


def main(name: str, options: list[str]) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    warnings.simplefilter("ignore")
    target, home = TARGETS[name], Path.cwd()
    corpus, beside, work = home / "corpus", home / "beside", home / "work"
    corpus.mkdir()
    beside.mkdir()

    def read(data: bytes) -> None:
        os.chdir(home)
        shutil.rmtree(work, ignore_errors=True)
        os.chdir(shutil.copytree(beside, work))
        target.read(data, work)

    with atheris.instrument_imports(include=["simtake"], enable_loader_override=False):
        from simtake.core.errors import SimtakeError

        for number, seed in enumerate(target.seeds(beside)):
            read(seed)  # A seed must be valid, and reading it imports what the target needs.
            (corpus / f"seed-{number}").write_bytes(seed)

    def test(data: bytes) -> None:
        try:
            read(data)
        except SimtakeError:
            pass
        except Exception as error:
            keep(error, data, home / "findings")

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        chance = random.Random(seed)
        changed = None if chance.random() < _BYTE_MUTATIONS else target.mutate(data, chance)
        return atheris.Mutate(data, most) if changed is None or len(changed) > most else changed

    atheris.Setup([name, *options, str(corpus)], test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
