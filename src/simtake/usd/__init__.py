"""OpenUSD stages: reading them as takes, writing takes onto them, bundling them, and editing live ones."""
