"""A take as pictures and video."""
