"""Rendered cameras as image topics, in the encodings that ROS uses."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from simtake.core.arrangement import Arrangement
from simtake.core.diagnostics import warn_all
from simtake.core.errors import InputError
from simtake.formats.demonstrations.demo_file import require_scene
from simtake.formats.mcap.messages import Message, MessageSchema, Stream, home_of, nanoseconds
from simtake.formats.mcap.signals import COMPRESSED_IMAGE, RAW_IMAGE, png_message, raw_message
from simtake.render.options import DATASET_SIZE, RenderOptions, stored_labels
from simtake.render.renderer import Renderer, Size

_LABELS = MessageSchema(
    "simtake.Labels",
    "jsonschema",
    json.dumps({"type": "object", "properties": {"bodies": {"type": "array", "items": {"type": "string"}}}}).encode(),
)
_ENCODERS: dict[str, Callable[[Renderer, float], bytes]] = {
    "picture": lambda renderer, time: png_message(nanoseconds(time), renderer.picture(time)),
    "depth": lambda renderer, time: raw_message(nanoseconds(time), renderer.depth(time, background=np.inf)),
    "segmentation": lambda renderer, time: raw_message(nanoseconds(time), stored_labels(renderer, time)),
}


def camera_streams(
    arrangement: Arrangement, cameras: Sequence[str] | None, size: Size | None, options: RenderOptions, stack: ExitStack
) -> Iterator[Stream]:
    """Each lane's images at its frames, by default through the added cameras. `stack` closes the renderers."""
    if not (names := list(dict.fromkeys(options.added if cameras is None else cameras))):
        advice = "Name one with cameras= (--cameras)."
        options.refuse_unused(advice)
        if size is not None:
            raise InputError(f"size= (--size) is for a camera that is rendered, and there is none. {advice}")
        return
    for lane in arrangement.lanes:
        require_scene([lane.take])
        alone, times = replace(arrangement, lanes=[lane]), np.unique(lane.take.times + lane.start).tolist()
        for name in names:
            renderer = stack.enter_context(options.renderer(alone, name, size or options.size_of(name), DATASET_SIZE))
            stack.callback(partial(_pass_on_warnings, renderer))
            topic, start = f"{home_of(lane.take, arrangement)}cameras/{name.strip('/')}", nanoseconds(times[0])
            yield Stream(f"{topic}/image", COMPRESSED_IMAGE, _images(renderer, "picture", times), start)
            for kind in options.extras:
                yield Stream(f"{topic}/{kind}", RAW_IMAGE, _images(renderer, kind, times), start)
            if "segmentation" in options.extras:
                yield Stream(f"{topic}/labels", _LABELS, [(start, json.dumps({"bodies": renderer.labels}).encode())])


def _images(renderer: Renderer, kind: str, times: Sequence[float]) -> Iterator[Message]:
    return ((nanoseconds(time), _ENCODERS[kind](renderer, time)) for time in times)


def _pass_on_warnings(renderer: Renderer) -> None:
    warn_all(renderer.warnings)
