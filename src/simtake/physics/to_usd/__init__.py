"""A compiled MuJoCo model as a USD stage, and the values that animate it."""

from simtake.physics.to_usd.stage import ModelStage, write_model_stage

__all__ = ["ModelStage", "write_model_stage"]
