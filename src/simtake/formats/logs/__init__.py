"""Other tools' logs of joints over time. A reader gives a `JointLog`, and `LogSource` makes it a take of a model."""
