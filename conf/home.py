"""Where Proofmark keeps its state."""

import os
import re
import secrets
from datetime import datetime
from pathlib import Path


def home() -> Path:
    folder = Path(os.environ.get("PROOFMARK_HOME") or "~/.proofmark").expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def default_folder(*words: str) -> Path:
    """A new name for a run folder."""
    stem = re.sub(r"[^\w-]+", "-", "-".join(word[:50] for word in words))
    return home() / "runs" / f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
