"""Stored recordings: the journal, the HDF5 session, the recording folder, and `open`, which chooses among them."""
