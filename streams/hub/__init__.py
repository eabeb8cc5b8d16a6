"""Sharing benchmarks through the Hugging Face Hub. docs/sharing.md is the manual."""

from streams.hub.publishing import publish
from streams.hub.pulling import pull
from streams.hub.remote import open_remote

__all__ = ["open_remote", "publish", "pull"]
