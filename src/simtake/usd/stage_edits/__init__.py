"""Edits that were recorded from a live stage, written as a layer that replays them over the initial stage."""
