"""simtake's own files: the journal, the HDF5 session, their folder, and finishing, editing and joining them.

A recorder appends to a `journal`, and `finish` makes that an `hdf5` file. Either is read as a `session`, whose header
is in `schema`. `lookup` finds the session at a path, and `to_takes` gives its episodes to the rest of simtake.
"""
