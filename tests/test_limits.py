"""Files that stand for far more than they hold are refused by the real commands, under caps on memory and time."""

import ast
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import mujoco
import numpy as np
import pytest

import simtake
from simtake.core import limits
from simtake.physics.loader import load_model
from simtake.usd.stages import open_stage

from support import usda

CHILD = """
import contextlib, io, json, resource, sys
from simtake.cli import run
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
for line in sys.stdin:
    used = resource.getrusage(resource.RUSAGE_SELF)
    resource.setrlimit(resource.RLIMIT_CPU, (int(used.ru_utime + used.ru_stime) + 20, resource.RLIM_INFINITY))
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        status = run(json.loads(line))
    print(json.dumps([status, said.getvalue()]), flush=True)
"""
BALL = '<body><freejoint/><geom size=".1"/></body>'
SLIDING = """double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 1: (1, 0, 0)}
uniform token[] xformOpOrder = ["xformOp:translate"]"""


@pytest.fixture(scope="module")
def capped():
    """Runs commands in a child that has 3 GB of addresses, and 20 seconds of processor time for each."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces these caps")
    children, threads = [], dict.fromkeys(("OPENBLAS_NUM_THREADS", "PXR_WORK_THREAD_LIMIT", "MALLOC_ARENA_MAX"), "1")

    def command(*arguments):
        if not children or children[-1].poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            children.append(subprocess.Popen([sys.executable, "-c", CHILD], env=os.environ | threads, **pipes))
        print(json.dumps(list(map(str, arguments))), file=children[-1].stdin, flush=True)
        answer = children[-1].stdout.readline()
        assert answer, f"it ended with {children[-1].wait()}"
        return json.loads(answer)

    yield command
    for child in children:
        child.communicate()


def written(file, content):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def hollow(file, start, size):
    """A large file that takes no room on the disk."""
    os.truncate(written(file, start), size)
    return file


def recording(folder, bodies=BALL, more=""):
    model = written(folder / "model.xml", f"<mujoco>{more}<worldbody>{bodies}</worldbody></mujoco>")
    return "record", model, "--out", folder / "out", "--seconds", "0.01"


def including(folder, levels, times):
    for level in range(levels):
        inner = f'<include file="{level + 1}.xml"/>' * times * (level < levels - 1)
        written(folder / f"{level}.xml", f"<mujoco>{inner}</mujoco>")
    return recording(folder, more='<include file="0.xml"/>')


def attaching(folder):
    written(
        folder / "inner.xml", f'<mujoco><worldbody><body name="a">{replicas(BALL, 1000)}</body></worldbody></mujoco>'
    )
    attached = replicas('<attach model="m" body="a" prefix="p"/>', 1000)
    return recording(folder, attached, '<asset><model name="m" file="inner.xml"/></asset>')


def replicas(inner, *counts):
    return "".join(f'<replicate count="{count}">' for count in counts) + inner + "</replicate>" * len(counts)


def vast_png(folder):
    """It claims 12,000 x 12,000 pixels."""
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0"), b"IEND")
    packed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return written(folder / "vast.png", b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def multiplying(folder, arc, levels=12):
    """Each prim has ten children, each of which stands for the prim before."""
    prims = ['def Cube "p0" {}']
    for level in range(1, levels):
        children = "".join(f'def "c{each}" ({arc.format(level - 1)}) {{}}' for each in range(10))
        prims.append(f'def "p{level}" {{ {children} }}')
    return usda(folder / "stage.usda", "\n".join(prims))


def stacking(folder):
    for level in range(30):
        for name in "ab":
            usda(folder / f"{name}{level}.usda", "", more=f"subLayers = [@a{level + 1}.usda@, @b{level + 1}.usda@]")
    return "info", folder / "a0.usda"


def packaged(folder, inner=False):
    with zipfile.ZipFile(package := folder / "pack.usdz", "w") as archive:
        archive.write(usda(folder / "root.usda", 'def "World" { asset f = @./zeros.png@ }'), "root.usda")
        archive.writestr("zeros.png", bytes(1000), zipfile.ZIP_DEFLATED)
        archive.getinfo("zeros.png").file_size = 2**31 - 1
    naming = usda(folder / "stage.usda", 'def "World" { asset f = @./pack.usdz[zeros.png]@ }')
    return "export", naming if inner else package, folder / "out.usdc"


def demo(folder, change):
    with h5py.File(folder / "demo.hdf5", "w") as file:
        file["data/demo_0/actions"] = np.zeros((3, 2))
        change(file["data/demo_0"])
    return "export", folder / "demo.hdf5", folder / "out.csv"


def padded(group):
    """The file is large enough to hold it, but none of that is this dataset's."""
    group["padding"] = np.zeros((3, 200_000))
    group.create_dataset("rewards", (10**9,), "f8", chunks=(1000,))


def twice_compressed(group):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk((3,))
    settings.set_deflate(9)
    settings.set_deflate(9)
    h5py.h5d.create(group.id, b"rewards", h5py.h5t.NATIVE_DOUBLE, h5py.h5s.create_simple((3,)), dcpl=settings)


def branching(group):
    for _ in range(12):
        below = group.create_group("0")
        for name in "123456789":
            group[name] = below
        group = below


def with_model(group):
    group["states"] = np.zeros((3, 14))
    group.attrs["model_file"] = f"<mujoco><worldbody>{replicas(BALL, 1000, 1000)}</worldbody></mujoco>"


def nested_manifest(folder):
    simtake.export(simtake.open(usda(folder / "a.usda", f'def Cube "World" {{ {SLIDING} }}')), folder / "s.hdf5")
    with h5py.File(folder / "s.hdf5", "a") as file:
        file["manifest/session"][()] = '{"a":' * 100_000 + "1" + "}" * 100_000
    return "info", folder / "s.hdf5"


def spec(folder, text):
    file = text if isinstance(text, Path) else written(folder / "spec.yaml", text)
    return "layouts", "record", f"env_spec={file}", f"output={folder / 'out.jsonl'}"


ALIASES = "a0: &a0 [1, 2]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
ENTITIES = '<!DOCTYPE m [<!ENTITY a "aaaaaaaa"><!ENTITY b "&a;&a;&a;&a;">]><mujoco model="&b;"/>'
RESERVING = '<robot name="r"><mujoco><size nkey="1000000000"/></mujoco><link name="base"/></robot>'
TEXTURE = '<asset><texture name="t" type="2d" {}/></asset>'
CASES = {
    "a large spec": ("16 MB", lambda at: spec(at, hollow(at / "spec.yaml", "a: 1", 4 << 30))),
    "a deep spec": ("64", lambda at: spec(at, "[" * 200 + "]" * 200)),
    "aliases": ("1,000,000", lambda at: spec(at, ALIASES)),
    "a long line": ("16 MB", lambda at: ("layouts", "check", hollow(at / "a.jsonl", "{", 4 << 30))),
    "a deep line": ("64", lambda at: ("layouts", "check", written(at / "a.jsonl", "[" * 100_000 + "]" * 100_000))),
    "a deep manifest": ("NESTING", nested_manifest),
    "a large model": ("XML_BYTES", lambda at: ("record", hollow(at / "model.xml", "<mujoco>", 4 << 30))),
    "many elements": ("XML_ELEMENTS", lambda at: recording(at, "<a/>" * 2_000_001)),
    "deep XML": ("XML_NESTING", lambda at: recording(at, "<body>" * 100_000 + "</body>" * 100_000)),
    "unclosed comments": ("not well-formed", lambda at: recording(at, "<!--" * 500_000)),
    "entities": ("entities are not expanded", lambda at: ("record", written(at / "model.xml", ENTITIES))),
    "deep includes": ("NESTING", lambda at: including(at, 100, 1)),
    "branching includes": ("INCLUDES", lambda at: including(at, 12, 10)),
    "replicated bodies": ("BODIES", lambda at: recording(at, replicas(BALL, 1000, 1000))),
    "replicated shapes": ("XML_ELEMENTS", lambda at: recording(at, replicas('<geom size="1"/>', 10**9))),
    "keyframes": ("KEYFRAMES", lambda at: ("record", written(at / "robot.urdf", RESERVING))),
    "user numbers": ("USER_NUMBERS", lambda at: recording(at, more='<size nuser_body="100000000"/>')),
    "attached replicas": ("BODIES", attaching),
    "a flex": ("BODIES", lambda at: recording(at, '<flexcomp name="f" type="grid" count="999 999 999" dim="3"/>')),
    "environments": ("BODIES", lambda at: (*recording(at, BALL * 12), "--num-envs", 100_000)),
    "a made texture": ("PICTURE_PIXELS", lambda at: recording(at, more=TEXTURE.format('width="99999" height="99999"'))),
    "a texture": ("PICTURE_PIXELS", lambda at: recording(at, more=TEXTURE.format(f'file="{vast_png(at)}"'))),
    "references": ("PRIMS", lambda at: ("info", multiplying(at, "references = </p{}>"))),
    "instances": ("PRIMS", lambda at: ("info", multiplying(at, "instanceable = true\nreferences = </p{}>"))),
    "payloads": ("PRIMS", lambda at: ("record", multiplying(at, "payload = @./stage.usda@</p{}>"))),
    "classes": ("PRIMS", lambda at: ("studio", multiplying(at, "inherits = </p{}>"), "--no-open", "--port", 0)),
    "sublayers": ("INCLUDES", stacking),
    "a package": ("UNPACKED_BYTES", packaged),
    "a package's member": ("UNPACKED_BYTES", lambda at: packaged(at, inner=True)),
    "an empty dataset": ("COMPRESSION", lambda at: demo(at, lambda to: to.create_dataset("rewards", (10**12,), "f8"))),
    "a padded file": ("COMPRESSION", lambda at: demo(at, padded)),
    "a large chunk": (
        "CHUNK_BYTES",
        lambda at: demo(at, lambda to: to.create_dataset("rewards", (3,), "f8", maxshape=(None,), chunks=(2**28,))),
    ),
    "compression twice": ("compressed twice", lambda at: demo(at, twice_compressed)),
    "a group in itself": ("NESTING", lambda at: demo(at, lambda to: to.__setitem__("obs", to))),
    "branching groups": ("DEMO_MEMBERS", lambda at: demo(at, branching)),
    "a demo's replicas": ("BODIES", lambda at: demo(at, with_model)),
    "a large picture": (
        "8192",
        lambda at: ("export", usda(at / "a.usda", 'def Cube "World" {}'), at / "out.png", "--size", "99999x99999"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_what_exceeds_a_limit_is_refused_by_its_name(case, capped, tmp_path):
    limit, make = CASES[case]
    status, said = capped(*make(tmp_path))
    assert status == 2, said
    assert limit in said.replace(str(tmp_path), "")
    assert not list(tmp_path.glob("out*"))


@pytest.mark.slow
def test_a_page_is_made_without_a_texture_that_is_too_large(capped, tmp_path):
    material = f"""def Material "m" {{ token outputs:surface.connect = </World/m/s.outputs:surface>
        def Shader "s" {{ uniform token info:id = "UsdPreviewSurface"\ntoken outputs:surface
            color3f inputs:diffuseColor.connect = </World/m/t.outputs:rgb> }}
        def Shader "t" {{ uniform token info:id = "UsdUVTexture"\nfloat3 outputs:rgb
            asset inputs:file = @./{vast_png(tmp_path).name}@ }} }}"""
    cube = f'def Cube "c" (apiSchemas = ["MaterialBindingAPI"]) {{ rel material:binding = </World/m>\n{SLIDING} }}'
    stage = usda(tmp_path / "a.usda", f'def Xform "World" {{ {material}\n{cube} }}')
    status, said = capped("export", stage, tmp_path / "out.html")
    assert (status, "PICTURE_PIXELS" in said) == (0, True)


@pytest.mark.slow
def test_real_sizes_are_within_the_limits(tmp_path):
    links = "".join(f'def Xform "l{link}" {{ def Mesh "look" {{}} def Mesh "solid" {{}} }}' for link in range(12))
    copies = "".join(f'def "e{env}" (instanceable = true\nreferences = </robot>) {{}}' for env in range(4096))
    stage = open_stage(usda(tmp_path / "a.usda", f'class "robot" {{ {links} }} def "World" {{ {copies} }}'))
    assert len(stage.GetPrimAtPath("/World").GetChildren()) == 4096
    chain = recording(tmp_path, '<body pos="0 0 .1"><geom size=".01"/>' * 450 + "</body>" * 450)[1]
    assert load_model(chain).nbody == mujoco.MjModel.from_xml_path(str(chain)).nbody == 451
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file.create_dataset("data/demo_0/actions", data=np.zeros((10**6, 10)), compression="gzip", compression_opts=9)
    with simtake.open(tmp_path / "demo.hdf5") as demos:
        assert not demos[0].channels["actions"].values[-1].any()
    assert limits.BODIES >= 10 * 4096 * 12
    assert limits.FRAMES >= 10 * 10**6


@pytest.mark.slow
def test_the_manual_lists_each_limit_as_the_source_states_it():
    body = ast.parse(Path(limits.__file__).read_text("utf-8")).body
    names = [each.targets[0].id for each in body if isinstance(each, ast.Assign)]
    manual = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8")
    listed = re.findall(r"^\| `([A-Z_]+)` \| (.+?) \|", manual, re.MULTILINE)
    assert listed == [(name, limits.amount(name)) for name in names if name != "MB" and name[0] != "_"]
