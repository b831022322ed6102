"""Solving relations for poses, and checking them."""
