"""The files that jobs read, known by their content."""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from proofmark.components.errors import InputError
from proofmark.components.reporting.hashes import hash_files


class Bundle:
    """Files that were read together. Its digest does not depend on where they are."""

    def __init__(self, files: Sequence[Path], unread: frozenset[Path] = frozenset()) -> None:
        self.files, self._changed = tuple(files), last_change(files)
        self.hashes = hash_files("", files, unread)
        self.as_read = self.as_hashed
        """Whether the digest is surely that of what was read."""
        self.folder = Path(os.path.commonpath([*map(os.path.abspath, {file.parent for file in files})]))
        self.digest = digest_of([(os.path.relpath(one.path, self.folder), one.sha256) for one in self.hashes])

    def note_reading(self, since: int) -> None:
        """`since` is when reading them began, in nanoseconds."""
        self.as_read &= self._changed <= since

    @property
    def as_hashed(self) -> bool:
        try:
            return last_change(self.files) == self._changed
        except OSError:
            return False

    @property
    def edition(self) -> str:
        """For files that are read on demand: it also tells of a change mid-run that was later undone."""
        return f"{self.digest}@{self._changed}"

    def pack(self, archive: Path) -> None:
        with tarfile.open(archive, "w", dereference=True) as tar:
            for file in dict.fromkeys(self.files):
                tar.add(file, os.path.relpath(file, self.folder))
        if not self.as_hashed:
            raise InputError(f"A file in {self.folder} changed while the run was using it. Run it again.")


def last_change(files: Sequence[Path]) -> int:
    """Unlike a file's modification time, this cannot be set back."""
    return max(file.stat().st_ctime_ns for file in files)


def digest_of(content: Any) -> str:
    return sha256(json.dumps(content).encode()).hexdigest()


def portable(settings: BaseModel, exclude: Any = None) -> dict[str, Any]:
    """As JSON, with paths that start at the file system's root, so that a worker can give them another."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [moved(entry) for entry in value]
        return f".{value}" if _file_named_by(value) else value

    return to_jsonable_python(moved(settings.model_dump(exclude=exclude)))


def paths_in(value: Any) -> Iterator[Path]:
    """In dumped settings: every file and folder, with the files that references to code name."""
    if isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from paths_in(entry)
    elif path := _file_named_by(value):
        yield path


def _file_named_by(value: Any) -> Path | None:
    if isinstance(value, str) and value.startswith("/"):
        value = next((Path(one) for one in (value, value.rpartition(":")[0]) if one.endswith(".py")), None)
    return value if isinstance(value, Path) and value.is_absolute() else None
