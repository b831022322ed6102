"""Running policies on layouts, and reporting how they did."""
