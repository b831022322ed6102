"""One small project, saved in the ways that editors and other systems save files, gives the same results."""

import json
import os
import re
import shutil
import subprocess
import sys
import unicodedata
from contextlib import chdir
from pathlib import Path

import mujoco
import numpy as np
import pytest

import simtake
from simtake.cli import run

from physics.model_files import CORNERS, ascii_stl, assert_corners, binary_stl, link, mesh, obj, robot, write
from support import need

FOLDER = "mes scènes (2)"
SPEC = """# A desk, première version.
env_name: bureau
external_yaml: <pièces/objets.yaml>
background: {id: table, registry_name: top}
relations:
- {kind: is_anchor, subject: table}
- {kind: 'on', subject: clé, reference: table}
- {kind: 'on', subject: coin, reference: table}
- {kind: 'on', subject: part, reference: table}
"""
OBJECTS = """objects:
- id: clé
  asset: <../modèles/clé.xml>
- id: coin
  registry_name: coin
- id: part
  asset: <../modèles/mesh files/pièce.obj>
"""
REGISTRY = """top:
  asset: {box: [1.5, 1.5, 0.04]}
coin:
  asset: <modèles/coin.urdf>
  motion: free
"""
URDF = """<?xml version="1.0" encoding="UTF-8"?>
<robot name="coin">
  <link name="côté">
    <inertial><mass value="0.5"/><inertia ixx="0.002" iyy="0.002" izz="0.002"/><origin xyz="0.02 0.05 0.07"/></inertial>
    <collision><geometry><mesh filename="<mesh files/côté.stl>" scale="1.5 1 0.25"/></geometry></collision>
  </link>
</robot>
"""
MJCF = """<?xml version="1.0" encoding="UTF-8"?>
<mujoco>
  <compiler meshdir="<mesh files>"/>
  <asset><mesh name="blade" file="<lame dorée.stl>" scale="0.5 0.5 0.1"/></asset>
  <include file="<parts/poignée.xml>"/>
</mujoco>
"""
INCLUDED = """<mujocoinclude>
  <worldbody>
    <body name="poignée" pos="0 0 0.25"><freejoint/><geom type="mesh" mesh="blade" mass="0.25"/></body>
  </worldbody>
</mujocoinclude>
"""
EXPERIMENT = """name: Épreuve
shared:
  environment:
    type: <../scène.yaml>
  assets: <../registre.yaml>
  task: {episode_length_s: 0.1}
runs:
  idle:
    policy: {type: zero_action}
    environment_builder:
      placement_layouts_path: <../données/départs.jsonl>
"""
POSES = {
    key: {"position_xyz": [0.4 * place - 0.4, 0.125, 0.03], "rotation_xyzw": [0, 0, 0, 1]}
    for place, key in enumerate(["clé", "coin", "part"])
}
LAYOUTS = "".join(
    json.dumps({"placement": {"layout_id": name, "poses": POSES}}, ensure_ascii=False) + "\n" for name in ("à", "b")
)
FILES = {
    "scène.yaml": SPEC,
    "registre.yaml": REGISTRY,
    "pièces/objets.yaml": OBJECTS,
    "essais/épreuve.yaml": EXPERIMENT,
    "données/départs.jsonl": LAYOUTS,
    "modèles/coin.urdf": URDF,
    "modèles/clé.xml": MJCF,
    "modèles/parts/poignée.xml": INCLUDED,
    "modèles/mesh files/pièce.obj": obj().encode(),
    "modèles/mesh files/côté.stl": ascii_stl().encode(),
    "modèles/mesh files/lame dorée.stl": binary_stl(),
}
COMMANDS = [
    "layouts record env_spec=<scène.yaml> assets=<registre.yaml> output=out/new.jsonl min_layouts=2 "
    "settle.validators.pose_shift.enabled=false",
    "layouts check out/new.jsonl seconds=0.25",
    "layouts convert <données/départs.jsonl> out/converted.jsonl",
    "evaluate --experiment_config <essais/épreuve.yaml> --output_base_dir out/evaluation --viz none",
    "record <modèles/clé.xml> --out out/mjcf --seconds 0.1",
    "record <modèles/coin.urdf> --out out/urdf --seconds 0.1",
    "verify out/mjcf",
    "episodes out/mjcf --episode 0 --task settled",
]
PATH = re.compile(r"<(\.\./[^<>]+|mesh files|[^<>=\"]+\.[a-z]+)>")


def same(text):
    return text


def project(top, *, saved=str.encode, typed=same, stored=same):
    """Write the project, and return its folder and the commands. Paths are `typed` in files, and `stored` on disk."""
    for name, content in FILES.items():
        text = isinstance(content, str) and PATH.sub(lambda path: typed(path[1]), content)
        write(top / FOLDER / stored(name), saved(text) if text else content)
    return top / FOLDER, [PATH.sub(lambda path: stored(path[1]), command).split() for command in COMMANDS]


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def blocks(path):
    return [row["variations"]["scene.relation_placement"] for row in rows(path)]


def recorded_in(out):
    return [(block["poses"], block["simtake"]["assets"]) for block in blocks(out / "new.jsonl")]


def results(out):
    """All that the commands made, without times of day and paths."""
    found = {
        "recorded": recorded_in(out),
        "converted": blocks(out / "converted.jsonl"),
        "evaluated": [row["placement"] for path in out.glob("evaluation/**/*.jsonl") for row in rows(path)],
        "files": sorted(path.name for path in out.rglob("*.usd")),
        "folders": [path.name for path in out.parent.parent.iterdir()],
    }
    for name in ("mjcf", "urdf"):
        with simtake.open(out / name) as (take,):
            model = mujoco.MjModel.from_binary_path(str(take.provenance["model"]))
            found[name] = take.paths, np.asarray(take.positions).tolist(), model.mesh_vert.tolist(), take.metadata
    return found


def results_here(folder, commands):
    with chdir(folder):
        for command in commands:
            assert run(command) == 0, command
    return results(folder / "out")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return results_here(*project(tmp_path_factory.mktemp("clean")))


@pytest.mark.slow
def test_the_clean_project_gives_what_its_files_say(clean):
    assert [sorted(poses) for poses, _ in clean["recorded"]] == [["clé", "coin", "part"]] * 2
    assert [block["poses"] for block in clean["converted"]] == [POSES] * 2
    assert [block["layout_id"] for block in clean["evaluated"]] == ["à", "b"]
    assert "Animation_tk001.usd" in clean["files"]
    assert clean["mjcf"][1][0] == [[0, 0, 0.25]]
    assert clean["mjcf"][3]["task"] == "settled"


def upper_suffix(path):
    return re.sub(r"\.\w+$", lambda suffix: suffix[0].upper(), path)


def decomposed(path):
    return unicodedata.normalize("NFD", path)


WAYS = {
    "a byte order mark and CRLF": {"saved": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")},
    "UTF-16": {"saved": lambda text: text.replace('"UTF-8"', '"UTF-16"').replace("\n", "\r\n").encode("utf-16")},
    "spaces and blank lines": {"saved": lambda text: ("\n" + text.replace("\n", "  \n \n")).rstrip().encode()},
    "upper-case extensions": {"typed": upper_suffix, "stored": upper_suffix},
    "backslashes and another case": {"typed": lambda path: path.replace("/", "\\").upper()},
    "accents as macOS stores them": {"stored": decomposed},
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_files_saved_another_way_give_the_same_results(clean, tmp_path, way):
    assert results_here(*project(tmp_path, **WAYS[way])) == clean


RUN_ALL = """
import json, locale, os, sys, warnings
from simtake.cli import run
warnings.filterwarnings("error", category=EncodingWarning, module="simtake")
locale.setlocale(locale.LC_ALL, "")
assert locale.localeconv()["decimal_point"] == sys.argv[1]
sys.stdout.reconfigure(errors="backslashreplace")
for command in json.load(sys.stdin):
    assert run([os.fsdecode(word.encode()) for word in command]) == 0, command
"""
has_locales = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a locale does not change names of files.")


def decimal_comma_locale(folder):
    need(shutil.which("localedef") and Path("/usr/share/i18n/locales/de_DE").exists(), "locales cannot be built here")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE.ISO-8859-1"], check=True)
    return {"LOCPATH": str(folder), "LC_ALL": "de_DE.ISO-8859-1"}


def run_under(locale, folder, commands, point):
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", RUN_ALL, point],
        input=json.dumps(commands).encode(),
        capture_output=True,
        cwd=folder,
        env=os.environ | locale | {"PYTHONUTF8": "1"},
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")


@pytest.mark.slow
@has_locales
@pytest.mark.parametrize("point", [".", ","])
def test_another_locale_in_utf8_mode_gives_the_same_results(clean, tmp_path, tmp_path_factory, point):
    folder, commands = project(tmp_path)
    locale = decimal_comma_locale(tmp_path_factory.mktemp("locales")) if point == "," else {"LC_ALL": "C"}
    run_under(locale, folder, commands, point)
    assert results(folder / "out") == clean


@has_locales
@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "simtake", "record", "plain.xml", "--out", "é"],
        ["-c", "import simtake; simtake.load_model('including.xml')"],
        ["-c", "import simtake, sys; simtake.load_model(sys.argv[1])", "é.xml"],
    ],
)
def test_an_ascii_locale_refuses_a_path_with_accents_and_says_what_to_set(tmp_path, arguments):
    write(tmp_path / "plain.xml", "<mujoco/>")
    write(tmp_path / "é.xml", "<mujoco/>")
    write(tmp_path / "including.xml", '<mujoco><include file="é.xml"/></mujoco>')
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, cwd=tmp_path, env=os.environ | locale)
    assert done.returncode != 0
    assert b"Set PYTHONUTF8=1" in done.stderr
    assert len(list(tmp_path.iterdir())) == 3


def test_a_mesh_without_a_name_is_called_as_its_file_was_typed(tmp_path):
    write(tmp_path / "meshes/blade.stl", binary_stl())
    text = '<asset><mesh file="Meshes\\Blade.STL"/></asset><worldbody><geom type="mesh" mesh="Blade"/></worldbody>'
    assert_corners(simtake.load_model(write(tmp_path / "knife.xml", f"<mujoco>{text}</mujoco>")), CORNERS)


def test_of_two_files_that_differ_in_case_neither_is_guessed(tmp_path):
    files = [write(tmp_path / name, binary_stl()) for name in ("blade.stl", "BLADE.stl")]
    if files[0].samefile(files[1]):
        pytest.skip("This disk does not tell letter cases apart.")
    with pytest.raises(FileNotFoundError, match=r"Blade\.stl"):
        simtake.load_model(robot(tmp_path / "knife.urdf", link("knife", mesh("Blade.stl"))))
