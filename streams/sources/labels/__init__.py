"""What a label means, how label files are read, and which images are for training."""
