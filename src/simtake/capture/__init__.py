"""Recording: one engine that journals what Recordables sample, and the recorders that drive it."""
