"""The studio's live side: simulating a scene under the recorders, and watching a recording as it is made."""
