"""Prefect's settings for running with no server set up. A user's own settings always win."""

import os
from pathlib import Path
from urllib.request import getproxies_environment

from proofmark.conf.home import home


def set_prefect_defaults() -> None:
    """Call before Prefect is imported, since it reads its settings then."""
    if "PREFECT_HOME" not in os.environ:
        # The temporary server's database moves to our home; the user's profiles still name their servers.
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(Path("~/.prefect/profiles.toml").expanduser()))
        os.environ["PREFECT_HOME"] = str(home() / "prefect")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    os.environ.setdefault(
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180"
    )  # A busy machine needs it.
    if proxies := getproxies_environment():  # A proxy cannot reach our servers on loopback.
        direct = [*filter(None, proxies.get("no", "").split(",")), "127.0.0.1"]
        if "*" not in direct:
            os.environ["no_proxy"] = ",".join(dict.fromkeys(direct))
    # Prefect's API answers any web page by default, even on loopback.
    os.environ.setdefault("PREFECT_SERVER_CORS_ALLOWED_ORIGINS", "")
