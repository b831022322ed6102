"""Any animated stage as a take."""
