"""The episode API."""
