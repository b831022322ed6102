"""Playing a recording back: onto a live stage, through the simulator again, or against another recording."""
