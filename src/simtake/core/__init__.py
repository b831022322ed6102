"""Values that every other part shares: takes, series, lazy arrays, errors, warnings and safe files. NumPy only."""
