"""The most that simtake reads. Each is far above real use; what exceeds one is refused before it costs much."""

MB = 2**20

SETTINGS_BYTES = 16 * MB
"""A spec, registry or experiment definition."""
LINE_BYTES = 16 * MB
"""A line of JSONL."""
NESTING = 64
"""Levels of YAML or JSON."""
YAML_VALUES = 1_000_000
"""Values in a YAML document, with its aliases written out."""
