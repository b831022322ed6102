"""Running a MuJoCo recording again, to verify it or to go on from one of its frames; and comparing two recordings."""
