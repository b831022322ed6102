"""Gymnasium wrappers: record episodes, and start them from layouts."""

import lazy_loader

from simtake.core.extras import require

require("gymnasium", "gym", "simtake.gym")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
