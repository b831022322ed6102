"""Isaac Lab's, robomimic's and robosuite's demonstration files, in and out."""
