"""Models into MuJoCo, and a MuJoCo model out to USD."""
