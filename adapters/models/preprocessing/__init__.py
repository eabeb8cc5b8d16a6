"""From RGB in [0, 1] to the input that a network was trained on."""
