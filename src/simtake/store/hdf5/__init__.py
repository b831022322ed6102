"""The session as `episodes.hdf5`, and careful, quick access to any HDF5 file."""
