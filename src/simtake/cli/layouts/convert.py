from pathlib import Path

from simtake.cli import console
from simtake.cli.options import Flag
from simtake.core.errors import count


def convert(source: Path, output: Path, /, *, format: str = "arena-0.3", force: Flag = False) -> None:
    """Write a layout file in the envelope that another version of Isaac Lab Arena reads. Nothing is lost.

    Args:
        source: A layout file in either envelope, or a file of episode results.
        output: The JSONL file to make.
        format: arena-0.3 or arena-0.4.
        force: Replace the output if it exists.
    """
    from simtake.layouts.jsonl import convert_layouts

    layouts = convert_layouts(source, output, format, overwrite=force)
    console.say(f"Wrote {count(len(layouts), 'layout')} as {format.lower()}: {console.shown(output)}")
