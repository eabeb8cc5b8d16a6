"""From a name to a model as its library gives it: a file for each kind of name, and what they share."""
