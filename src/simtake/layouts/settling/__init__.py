"""From solved candidates to accepted layouts: physics, and the checks that follow it."""
