"""YAML as people type and save it, and the errors that a model of settings gives."""

import codecs
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from simtake.config.validation import Settings, validated
from simtake.config.yaml_files import parse_yaml, read_yaml
from simtake.core.errors import InputError, MissingFileError

TEXT = "name: café\n\nsize:\n- 1\n- 2.5\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    path = tmp_path / "my scène.yaml"
    path.write_bytes(content)
    assert read_yaml(path) == {"name": "café", "size": [1, 2.5]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((word, word) for word in ("on", "off", "yes", "No", "2026-01-02", "1:30", "=")),
        *[("true", True), ("False", False), ("~", None), ("", None), ("'true'", "true")],
        *[("1e-3", 0.001), ("-.5", -0.5), ("2.", 2.0), ("010", 10), ("+3", 3), ("10_000", 10000)],
    ],
)
def test_scalars(text, value):
    parsed = parse_yaml(text, "a value")
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("abé 1:#"), inner),
        max_leaves=12,
    )
)
def test_json_means_what_it_means_to_json(value):
    assert parse_yaml(json.dumps(value), "JSON") == value


def test_anchors_and_merges_mean_what_they_mean_to_pyyaml():
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: [*b, *a], z: 4}\nd: [{<<: *b}, *b]\n"
    assert parse_yaml(text, "merges") == yaml.safe_load(text)


def aliases(levels, width):
    lines = [f"n{i + 1}: &n{i + 1} [{', '.join([f'*n{i}'] * width)}]" for i in range(levels)]
    return "\n".join(["n0: &n0 [x]", *lines])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: {c: 1,\n  c: 2}", "line 3: the key 'c' is given already, on line 2"),
        ("a:\n\tb: 1", "Line 2 is indented with a tab"),
        ("a:\xa01\nb: 2", "Line 1 has a no-break space"),
        ("```yaml\na: 1\n```", "line 1: found character.* that cannot start any token"),
        ("a: [1, 2\nb: 3", "line 2.*from line 1"),
        ("a: *missing", "line 1.*alias"),
        ("a: 1\n---\na: 2", "line 2.*single document"),
        ("a: !!python/name:math.pi", "line 1: the tag .*python/name.* is not allowed"),
        ("[a]: 1", "line 1: a key must be plain text"),
        ("a: &a [*a]", "line 1: the alias .a is inside"),
        ("a: " + "[" * 64 + "]" * 64, "limit of 64 .NESTING"),
        ("a: " + "[" * 100_000, "nest"),
        (aliases(100, 1), "limit of 64 .NESTING"),
        (aliases(12, 10), "line 7: .*limit of 1,000,000 .YAML_VALUES"),
        ("a: \0", "not YAML"),
        ("a: 1\nb: café".encode("cp1252"), "line 2: this is not UTF-8"),
        ("# Nothing yet.\n", "is empty"),
        ("- a", "must hold `key: value`"),
        (b" " * (16 * 2**20 + 1), "limit of 16 MB .SETTINGS_BYTES"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    path = tmp_path / "bad.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        read_yaml(path)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(MissingFileError, match="absent"):
        read_yaml(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="Cannot read"):
        read_yaml(tmp_path)


class Limit(Settings):
    enabled: bool = True
    distance_m: float = 0.0
    axis: tuple[float, float] | None = None
    heights: dict[str, float] | None = None


class Limits(Settings):
    limits: list[Limit]


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"distance": 1}, r": there is no key 'distance'\. Did you mean 'distance_m'\?"),
        ({"distance_m": True}, ".distance_m: it must be a number, not true or false"),
        ({"axis": [1, False]}, ".axis: it must be a number"),
        ({"heights": {"bin": True}}, ".heights: it must be a number"),
        ({"distance_m": float("nan")}, ".distance_m: it must be a finite number"),
        ({"distance_m": "1,5"}, ".distance_m: it must be a valid number.*'1,5'"),
        ({"axis": [1]}, ".axis: it has too few values"),
        ({"axis": [1, 2, 3]}, ".axis: it has 3 values, and takes 2"),
        (3, ": it must hold `key: value` pairs, not 3"),
    ],
)
def test_a_fault_names_its_file_and_key_path(limit, message):
    with pytest.raises(InputError, match=rf"^my\.yaml: limits\[1\]{message}"):
        validated(Limits, {"limits": [{}, limit]}, "my.yaml")


def test_a_switch_still_takes_on_and_off():
    assert validated(Limit, parse_yaml("enabled: off", "text"), "text").enabled is False
