"""A benchmark on disk: shards, index, card and manifest. docs/reference/formats.md describes the files."""
