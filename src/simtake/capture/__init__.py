"""Recording: one engine that journals frames, samples and episodes, and the recorders that drive it."""
