"""A folder of takes of a live stage: the names in it, and the way from a take's journal to its files."""
