"""Spreading a job over processes and machines."""
