"""An environment as a MuJoCo model."""
