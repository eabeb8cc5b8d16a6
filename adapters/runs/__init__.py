"""Running one method on one benchmark."""
