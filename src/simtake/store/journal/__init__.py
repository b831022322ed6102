"""The journal: an append-only file of checksummed records, which holds a recording until it is closed."""
