"""A benchmark on disk: shards, index, card and manifest. docs/format.md describes the files."""
