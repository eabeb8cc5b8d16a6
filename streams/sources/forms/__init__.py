"""The forms that one set of labelled images comes in, each read as a `Listing`."""
