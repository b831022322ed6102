"""YAML files, `key=value` overrides and their validation."""
