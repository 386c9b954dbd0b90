"""SHA-256 of what a run read, and of what it wrote."""

import hashlib
import json
from collections.abc import Container, Sequence
from os.path import commonpath
from pathlib import Path

from pydantic import BaseModel, Field

MAX_LISTED = 16
"""More files than this, as in a folder of images, share one hash."""
UNREAD = "-"
"""In such a list, in place of the hash of a file that counts only by its name."""


class InputHash(BaseModel):
    role: str
    path: str
    sha256: str
    files: int = 1
    listing: bytes = Field(default=b"", exclude=True, repr=False)
    """For several files: a line with the hash and name of each. `sha256` is the hash of this."""

    @property
    def listing_file(self) -> str:
        return f"inputs/{self.sha256}.txt"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_value(value: object) -> str:
    """Of plain data, however its file was laid out."""
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()


def hash_files(role: str, files: Sequence[Path], unread: Container[Path] = ()) -> list[InputHash]:
    if len(files) <= MAX_LISTED:
        return [InputHash(role=role, path=str(path), sha256=sha256(path)) for path in files]
    folder = commonpath(files)
    # The names are hashed too, since a folder's name is a label.
    depth = len(Path(folder).parts)
    lines = "".join(
        f"{UNREAD if path in unread else sha256(path)}  {'/'.join(path.parts[depth:])}\n"
        for path in sorted(files, key=lambda path: path.parts)
    )
    listing = lines.encode(errors="surrogateescape")
    digest = hashlib.sha256(listing).hexdigest()
    return [InputHash(role=role, path=folder, sha256=digest, files=len(files), listing=listing)]


def hash_folder(folder: Path, root: Path) -> dict[str, str]:
    """Every file under `folder`, by its path from `root`."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): sha256(path) for path in files}
