"""Environment specs: from YAML to a checked description of a scene."""
