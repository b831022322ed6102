"""Files in and out. `registry` lists the formats, `opening` and `export` choose among them, and each has a module."""
