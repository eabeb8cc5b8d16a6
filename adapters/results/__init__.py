"""What a run leaves behind, and the metrics on it. None of this needs torch."""
