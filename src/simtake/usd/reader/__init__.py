"""Reading any animated stage as a take. `take.read_take` is the entry point."""
