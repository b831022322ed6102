"""Colour spaces."""

import numpy as np


def linear(colours: np.ndarray) -> np.ndarray:
    """sRGB colours, such as MuJoCo's, which go to the screen as they are, as the linear ones that shaders take."""
    colours = np.maximum(colours, 0.0)
    return np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)


def white_level(brightest: float) -> float:
    """What stands for white in colour pictures whose numbers reach `brightest`: 1, 255 or 65,535."""
    return next((white for white in (1.0, 255.0) if brightest <= white * 1.01), 65535.0)
