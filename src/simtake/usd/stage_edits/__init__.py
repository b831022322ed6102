"""What was done to a live stage, as a layer that plays it again over the stage as it began."""
