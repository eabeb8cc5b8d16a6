"""Faster or smaller ways to run a network, which change no number."""
