"""Names of dataset repositories."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote

from huggingface_hub.utils import validate_repo_id

from streams.errors import StreamsError

PREFIX = "hf://datasets/"

# The name goes into the card's code samples, so it is held to characters that mean nothing to Python or a shell.
_ADDRESS = re.compile(rf"(?:{PREFIX})?([\w.-]+/[\w.-]+)(?:@([^\s@]+?))?/?", re.ASCII)


class Address(NamedTuple):
    repo_id: str
    revision: str | None

    @classmethod
    def parse(cls, text: str, revision: str | None = None) -> Self:
        """From `user/repo` or `hf://datasets/user/repo`, either with an optional `@revision`."""
        invalid = StreamsError(f"{text!r} does not name a dataset repository. Write {PREFIX}user/repo.")
        if not (match := _ADDRESS.fullmatch(text)):
            raise invalid
        try:
            validate_repo_id(match[1])
        except ValueError:
            raise invalid from None
        inline = match[2] and unquote(match[2])
        if inline and revision and inline != revision:
            raise StreamsError(f"Two revisions were given, {inline!r} and {revision!r}. Give one.")
        return cls(match[1], inline or revision)
