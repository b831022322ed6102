"""Golden tests: a pytest fixture that compares a block's MuJoCo steps with a small stored file."""
