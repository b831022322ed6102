"""A cell and its motion as a take, and as a USD file."""
