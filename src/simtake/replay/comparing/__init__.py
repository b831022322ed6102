"""Comparing two recordings, whatever their formats."""
