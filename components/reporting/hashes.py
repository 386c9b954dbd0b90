"""SHA-256 of what a run read."""

import hashlib
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

from pydantic import BaseModel

MAX_LISTED = 16
"""More files than this, as in a folder of images, share one hash."""


class InputHash(BaseModel):
    role: str
    path: str
    sha256: str
    files: int = 1


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(role: str, files: Sequence[Path]) -> list[InputHash]:
    if len(files) <= MAX_LISTED:
        return [InputHash(role=role, path=str(path), sha256=sha256(path)) for path in files]
    folder = commonpath(files)
    # The names are hashed too, since a folder's name is a label.
    listing = "".join(f"{sha256(path)}  {path.relative_to(folder).as_posix()}\n" for path in sorted(files))
    digest = hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()
    return [InputHash(role=role, path=folder, sha256=digest, files=len(files))]
