"""The spec's `debiai` section."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from proofmark.components.settings import Settings


def _server(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
        raise ValueError("expected the server's address, such as http://127.0.0.1:3000")
    if "@" in parts.netloc:
        raise ValueError("the address is saved with the run, so put the login in ~/.netrc instead")
    return parts._replace(fragment="").geturl()


class DebiaiSettings(Settings):
    url: Annotated[str, AfterValidator(_server)]
    """The DebiAI server that receives each run's per-sample table."""
    project: Annotated[str, Field(min_length=1, max_length=80)] | None = None
    """The start of each new project's name, which ends in the run's id. The spec's name unless given."""
