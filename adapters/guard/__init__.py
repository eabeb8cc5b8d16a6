"""Checks on a user's method and model."""
