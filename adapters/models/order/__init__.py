"""From a model's outputs to a benchmark's classes."""
