"""Checking, scaling and serving the rows that a user passes in."""
