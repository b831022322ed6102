"""The lines that end a recording: its files, and how to open them."""

from pathlib import Path

from simtake.cli.console import quoted, say, shown


def list_files(folder: Path) -> None:
    from simtake.formats import folder as layout

    animation, overs = layout.take_files(folder, 0)
    takes = len(list(folder.glob("Animation_tk*.usd")))
    notes = {
        animation.name: "open this one: the take over the stage" + f" (1 of {takes})" * (takes > 1),
        layout.STAGE: "the scene, with physics off",
        overs.name: "only what moves",
        layout.SESSION: "every episode, whole",
        f"{layout.ASSETS}/": "the model and its textures",
    }
    say(f"\n{shown(folder)}/")
    for name, note in notes.items():
        if (folder / name).exists():
            say(f"  {name:<22}{_size(folder / name):>9}  {note}")
    say()
    if takes:
        say("Play it in the browser:")
        say(f"  simtake studio {quoted(folder)}")
        say("Or in any USD viewer (usdview, Blender's USD import, Isaac Sim):")
        say(f"  usdview {quoted(animation)}")
    say("See what it holds, or make one file to send:")
    say(f"  simtake info {quoted(folder)}")
    say(f"  simtake export {quoted(folder)} take.usdz")


def _size(path: Path) -> str:
    size = sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
