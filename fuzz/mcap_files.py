"""The target for MCAP files. Most inputs have no chunks, whose compression would hide every change."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

import simtake

from mutating import in_json
from recordings import read_whole

_MAGIC = b"\x89MCAP0\r\n"
_WORDS = ("_exact", "items", "dtype", "shape", "value", "timestamp", "sec", "nsec", "white", "parts", "int8", "/env_0/")
_STAMP = '"timestamp":{"sec":1,"nsec":%d}'
_MESSAGES = {
    "foxglove.JointStates": '{%s,"joints":[{"name":"elbow","position":1,"effort":2}]}',
    "foxglove.FrameTransform": '{%s,"parent_frame_id":"a","child_frame_id":"b","rotation":{"w":1}}',
    "foxglove.PoseInFrame": '{%s,"frame_id":"b","pose":{"position":{"x":1}}}',
    "foxglove.RawImage": '{%s,"width":1,"height":1,"step":3,"encoding":"rgb8","data":"AAAA"}',
    "Battery": '{%s,"volts":1.5,"cells":[[1,2]],"state":{"text":"ok"}}',
}


def seeds(beside: Path) -> Iterator[bytes]:
    from simtake.core.series import Series

    (writer := Writer(file := io.BytesIO(), chunk_size=400, enable_crcs=False)).start()
    for name, text in _MESSAGES.items():
        channel = writer.register_channel(f"/{name}", "json", writer.register_schema(name, "jsonschema", b"{}"))
        for step in range(3):
            writer.add_message(channel, step, (text % (_STAMP % (step * 10**8))).encode(), step)
    writer.finish()
    yield from (file.getvalue(), _joined(_parts(file.getvalue())))
    times = np.array([0, 0.1])
    values = {"reward": np.array([1, np.inf]), "points": [np.ones(1), np.ones(2)], "rgb": np.zeros((2, 5, 5, 3))}
    channels = {name: Series(times - 0.1, each) for name, each in values.items()}
    for envs in ([None, None], [0, 1]):
        fields: dict[str, Any] = {"joints": {"elbow": times}, "channels": channels}
        takes = [
            simtake.Take.from_arrays(["a"], times, np.ones((2, 1, 3)), np.full((2, 1, 4), 0.5), env=env, **fields)
            for env in envs
        ]
        simtake.export(takes, path := beside.with_name("seed.mcap"), overwrite=True)
        parts = _parts(path.read_bytes())
        for part in parts:
            if isinstance(part, records.Schema) and part.name == "foxglove.SceneUpdate":
                part.data = b""  # It is never read, and would not fit into an input.
        yield from (_joined(parts), _joined([each for each in parts if not isinstance(each, records.Metadata)]))


def mutate(data: bytes, chance: Random) -> bytes | None:
    """Changes the JSON of a message, of a channel's metadata or of the manifest."""
    with suppress(Exception):
        part = chance.choice(parts := _parts(data))
        if isinstance(part, records.Message):
            part.data = in_json(part.data, chance, _WORDS)
        else:
            part.metadata["simtake"] = in_json(part.metadata["simtake"].encode(), chance, _WORDS).decode()
        return _joined(parts)
    return None


def open_file(data: bytes, folder: Path) -> None:
    (file := folder / "log.mcap").write_bytes(data)
    read_whole(file)


def _parts(data: bytes) -> list[Any]:
    kept = records.Header | records.Schema | records.Channel | records.Message | records.Metadata
    every = StreamReader(io.BytesIO(data), record_size_limit=1 << 24).records
    return [
        each for each in takewhile(lambda each: not isinstance(each, records.DataEnd), every) if isinstance(each, kept)
    ]


def _joined(parts: list[Any]) -> bytes:
    builder = RecordBuilder()
    for part in (*parts, records.DataEnd(0)):
        part.write(builder)
    return _MAGIC + builder.end()
