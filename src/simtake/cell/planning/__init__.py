"""Motion planning: collision-free paths, timed within a robot's velocity and acceleration limits."""
