"""Simulating a MuJoCo take again, to ask it for what was never logged: any step's data, measurements and contacts."""
