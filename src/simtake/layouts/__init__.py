"""Settled starting layouts: solve, settle, record and replay them."""
