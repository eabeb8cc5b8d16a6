"""Sharing benchmarks through the Hugging Face Hub. docs/how-to/share.md is the manual."""

from streams.errors import on_demand

__getattr__ = on_demand(
    __name__,
    {"open_remote": "streams.hub.remote", "publish": "streams.hub.publishing", "pull": "streams.hub.pulling"},
)
