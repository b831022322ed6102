"""The page that people read: success rates, layouts from above, and takes to play."""
