"""An environment as a MuJoCo model: from a spec, or from a model that a user has already."""
