"""The Prefect server that a command starts for itself when none is configured."""

import secrets
from contextlib import AbstractContextManager, nullcontext

import proofmark.flows  # noqa: F401 (it sets the defaults that must precede any import of Prefect)

# isort: split
from prefect import settings


def locked() -> AbstractContextManager[object]:
    """Gives it a password, since without one it answers anything that reaches loopback."""
    if settings.get_current_settings().api.url:
        return nullcontext()
    password = f"proofmark:{secrets.token_hex(16)}"
    return settings.temporary_settings(
        {settings.PREFECT_API_AUTH_STRING: password, settings.PREFECT_SERVER_API_AUTH_STRING: password}
    )
