"""Values that every other part shares: poses, takes, series, errors and safe files. NumPy only."""
