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

COMPRESSION = 2000
"""How many times its stored bytes an HDF5 dataset may claim. gzip shrinks nothing more than about a thousandfold."""
UNSTORED_BYTES = 64 * MB
"""An HDF5 dataset up to this size is measured against its whole file, and a larger one against its own bytes."""
CHUNK_BYTES = 1024 * MB
"""A chunk of an HDF5 dataset, all of which is expanded to read one row."""


def amount(name: str) -> str:
    """A limit's value, as messages and the manual give it."""
    value = globals()[name]
    return f"{value // MB:,} MB" if name.endswith("_BYTES") else f"{value:,}"


def over(name: str) -> str:
    """The words with which a message names the limit that was passed."""
    return f"over the limit of {amount(name)} ({name})"
