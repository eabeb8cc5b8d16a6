"""Sharing benchmarks through the Hugging Face Hub."""
