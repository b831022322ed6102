"""USD files as recordings: a whole stage, a take layer above its stage, or a folder of takes."""

import re
from dataclasses import fields, replace
from pathlib import Path

from pxr import Sdf, Usd

from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.core.files import PARTIAL_PREFIX, USD_SUFFIXES
from simtake.core.take import Recording, Take
from simtake.store import folders
from simtake.store.stage_take_names import journals
from simtake.usd.dependencies import confine
from simtake.usd.reader.take import read_take
from simtake.usd.stages import open_stage, rate_of
from simtake.usd.take_layers import TAKE_NAME, LayeredTake, is_take_layer, stacked, states_rate

_ROOT_PREFIX = "Animation"
_USD_DEFAULT_RATE = 24


def open_usd(path: Path, stage: Path | None, confinement: Confinement) -> Recording:
    """The file laid over `stage`, whose unit and up axis count. A take layer finds a `Stage.usd` beside it."""
    return Recording(path, "USD", [_take(path, open_stage(path), stage, confinement)])


def open_takes(folder: Path, stage: Path | None, confinement: Confinement) -> Recording | None:
    """A folder's Stage Recorder takes, in numeric order, or None if it has none.

    A take layer that an `Animation` file stacks is read through that file, and not again.
    """
    files = [each for each in folder.iterdir() if _may_be_a_take(each) and each not in (stage, _stage_in(folder))]
    confinement.check(files)
    found: dict[Path, Usd.Stage] = {}
    warnings = []
    for file in files:
        named = file.name.startswith(_ROOT_PREFIX) or TAKE_NAME.fullmatch(file.stem)
        try:
            opened = open_stage(file)
        except InputError as error:
            warnings += [f"{error} That take is left out."] if named else []
            continue
        root = opened.GetRootLayer()
        if named or (is_take_layer(root) and root.ListAllTimeSamples()):
            found[file] = opened
    used = {each.resolve() for opened in found.values() for each in _sublayers(opened.GetRootLayer())}
    chosen = sorted((file for file in found if file.resolve() not in used), key=_numeric_order)
    unfinished = "{} is a take that is still being recorded, or was killed. Run `simtake recover` on its folder."
    warnings += map(unfinished.format, journals(folder))
    if warnings and not chosen:
        raise InputError(warnings[0].removesuffix(" That take is left out."))
    takes = [_folder_take(file, found[file], stage, confinement) for file in chosen]
    return Recording(folder, "USD takes", takes, warnings=warnings) if takes else None


def _take(path: Path, motion: Usd.Stage, stage: Path | None, confinement: Confinement) -> Take:
    theirs = stage
    confine(motion, confinement, theirs)
    if stage is None and is_take_layer(motion.GetRootLayer()) and (beside := _stage_of(motion.GetRootLayer())) != path:
        if root := _shifting_root(path):
            confine(opened := open_stage(root), confinement)
            return read_take(opened, root)
        stage = beside
    if stage is None:
        return read_take(motion, path)
    confine(scene := open_stage(stage), confinement, theirs)
    take = _layered(read_take(stacked(motion, scene), stage), [path])
    if states_rate(motion.GetRootLayer()) or rate_of(scene) == _USD_DEFAULT_RATE:
        return take
    assumed = (
        f"{path.name} states no rate, so it is read at that of {stage.name}, {rate_of(scene):g} time codes a second. "
        f"Stacked by hand it plays at {_USD_DEFAULT_RATE}: set its timeCodesPerSecond, or use `simtake export`."
    )
    return replace(take, warnings=(*take.warnings, assumed))


def _folder_take(path: Path, opened: Usd.Stage, stage: Path | None, confinement: Confinement) -> Take:
    """Roots that only stack takes on the folder's stage give takes of that stage, which can then play in turn."""
    root = opened.GetRootLayer()
    stack, scene = _sublayers(root), _stage_in(path.parent)
    layers = stack[:-1]
    plain = not root.rootPrims and all(offset.IsIdentity() for offset in root.subLayerOffsets)
    if not (plain and layers and stack[-1] == scene and all(map(Path.is_file, layers))):
        return _take(path, opened, stage, confinement)
    if stage and len(layers) == 1:
        return _take(layers[0], open_stage(layers[0]), stage, confinement)
    if stage:
        return _take(path, opened, stage, confinement)
    confine(opened, confinement)
    return _layered(read_take(opened, scene), layers)


def _layered(take: Take, layers: list[Path]) -> LayeredTake:
    values = {each.name: getattr(take, each.name) for each in fields(take)}
    values["properties"] = {name: replace(series, in_stage=False) for name, series in take.properties.items()}
    return LayeredTake(**values, layers=tuple(layers))


def _shifting_root(take: Path) -> Path | None:
    """The take's `Animation` file, if it shifts the stage's own animation: the take alone does not say by how much."""
    file = take.with_name(take.name.replace("TimeSample", _ROOT_PREFIX, 1))
    if file == take or not file.is_file():
        return None
    opened = open_stage(file)
    root = opened.GetRootLayer()
    shifts = _sublayers(root)[:1] == [take] and not root.subLayerOffsets[len(root.subLayerPaths) - 1].IsIdentity()
    return file if shifts and opened.GetLayerStack()[-1].ListAllTimeSamples() else None


def _stage_of(take: Sdf.Layer) -> Path | None:
    """The stage that simtake noted in a take, since a folder may have several; or else the folder's own."""
    folder, noted = Path(take.realPath).parent, take.customLayerData.get("simtake")
    if isinstance(noted, dict) and isinstance(noted.get("stage"), str):
        return folders.file_within(folder, noted["stage"])
    return _stage_in(folder)


def _stage_in(folder: Path) -> Path | None:
    names = ((folder / folders.STAGE).with_suffix(suffix) for suffix in USD_SUFFIXES)
    return next(filter(Path.is_file, names), None)


def _sublayers(layer: Sdf.Layer) -> list[Path]:
    return [Path(layer.realPath).parent / name for name in layer.subLayerPaths]


def _may_be_a_take(file: Path) -> bool:
    return file.suffix.lower() in USD_SUFFIXES and file.is_file() and not file.name.startswith((".", PARTIAL_PREFIX))


def _numeric_order(file: Path) -> tuple[int, list[str | int]]:
    """By take number, then by name with its numbers compared as numbers."""
    number = int(file.stem.rpartition("_tk")[2]) if TAKE_NAME.fullmatch(file.stem) else 0
    return number, [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", file.name))]
