"""Record a robot simulation once, replay it anywhere."""
