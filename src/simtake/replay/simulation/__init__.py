"""Running a MuJoCo recording again: to check it, or to go on from one of its frames."""
