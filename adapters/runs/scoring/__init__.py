"""Scoring the hold-out: when, how much of it, and from which states."""
