"""A policy that picks things up and puts them down, by contact alone, reading the true state of the scene."""

from simtake.evaluation.scripted.policy import PickAndPlace

__all__ = ["PickAndPlace"]
