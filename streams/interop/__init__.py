"""A benchmark elsewhere: a dataset for other codebases' loops, a check of their loaders, exports and a picture."""
