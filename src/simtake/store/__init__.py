"""simtake's own files: the journal, the HDF5 session, their folder, and finishing, editing and joining them."""
