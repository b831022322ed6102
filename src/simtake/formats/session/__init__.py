"""A session: the episodes of one recording, as tracks in the layout of Isaac Sim's episode recorder."""
