"""The display scene's Python types against the page's TypeScript ones."""

import re
from pathlib import Path

import pytest
from pydantic.alias_generators import to_camel

from simtake.display import format

TYPESCRIPT = (Path(__file__).parents[2] / "studio/src/viewport/format.ts").read_text()


@pytest.mark.parametrize(
    ("kind", "interface"),
    [
        (format.Geometry, "Geometry"),
        (format.ImageMap, "ImageMap"),
        (format.Look, "Look"),
        (format.SceneShape, "Shape"),
        (format.SceneData, "SceneData"),
        (format.NodeTrack, "Track"),
        (format.ShapeTrack, "ShapeTrack"),
        (format.LaneTracks, "Tracks"),
    ],
)
def test_a_type_has_the_fields_that_the_page_declares(kind, interface):
    body = re.search(rf"^export interface {interface}\b.*?^}}", TYPESCRIPT, re.MULTILINE | re.DOTALL)[0]
    assert set(map(to_camel, kind.__annotations__)) == set(re.findall(r"^  (\w+)\??:", body, re.MULTILINE))
