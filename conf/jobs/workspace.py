"""Where a run keeps its finished jobs until it succeeds, and finds those of runs that did not."""

from __future__ import annotations

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from time import time
from typing import cast

from filelock import FileLock, Timeout

from proofmark.components.errors import Outage
from proofmark.conf.home import home

KEPT_DAYS = 7
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCK, _NOTE = "alive.lock", "run.json"


class Workspace:
    """A folder that is locked while its run lives. So no two live runs ever share a file."""

    def __init__(self) -> None:
        self._abandoned = abandoned()
        self.folder = _root() / secrets.token_hex(8)
        self._lock = FileLock(self.folder / _LOCK, thread_local=False)
        with _surveying():
            self.folder.mkdir()
            self._lock.acquire()

    def place(self, name: str) -> Path:
        """The path for this name, holding whatever an abandoned run left under it."""
        path = self.folder / name
        for other in self._abandoned:
            if path.exists():
                break
            with suppress(OSError):  # Of several runs that want it, one rename succeeds.
                (other / name).rename(path)
        return path

    def write(self, name: str, content: bytes) -> None:
        draft = self.folder / f"{name}.part"
        try:
            draft.write_bytes(content)
            draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def note(self, **facts: str) -> None:
        """What someone must put in order if this run does not end by itself."""
        self.write(_NOTE, json.dumps(read_note(self.folder) | facts).encode())

    @property
    def holds_work(self) -> bool:
        return bool(_work_in(self.folder))

    def clear(self) -> None:
        for path in _work_in(self.folder):
            remove(path)

    def close(self) -> None:
        self._lock.release()
        with suppress(OSError):  # The next run tidies up, and the error that ended this one matters more.
            abandoned()


@contextmanager
def needing_space() -> Iterator[None]:
    """Whichever library meets a full disk, one message says so."""
    try:
        yield
    except Exception as error:
        if not (full := lack_of_space(error)):
            raise
        where = f" while writing {full.filename}" if full.filename else ""
        outage = Outage(
            f"The disk is full{where} ({os.strerror(full.errno or 0)}). Free space for {home()}, "
            f"{gettempdir()} and the run folder, and run this again."
        )
        for note in getattr(error, "__notes__", ()):
            outage.add_note(note)
        raise outage from error


def lack_of_space(error: BaseException | None) -> OSError | None:
    while error and not (isinstance(error, OSError) and error.errno in _NO_SPACE):
        error = error.__cause__ or error.__context__
    return cast(OSError | None, error)


def abandoned() -> list[Path]:
    """The workspaces of runs that have ended. Empty and old ones are removed."""
    found = []
    with _surveying():
        for folder in filter(_is_abandoned, _root().iterdir()):
            contents = [*_work_in(folder), *folder.glob(_NOTE)]
            if any(_age_in_days(path) < KEPT_DAYS for path in contents):
                found.append(folder)
            else:
                remove(folder)
    return found


def read_note(folder: Path) -> dict[str, str]:
    try:
        return json.loads((folder / _NOTE).read_bytes())
    except (OSError, ValueError):
        return {}


def drop_note(folder: Path) -> None:
    (folder / _NOTE).unlink(missing_ok=True)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _root() -> Path:
    (root := home() / "unfinished").mkdir(exist_ok=True)
    return root


def _surveying() -> FileLock:
    """Without it, a folder that is not yet locked, or is being probed, would be misjudged."""
    return FileLock(home() / "unfinished.lock")


def _is_abandoned(folder: Path) -> bool:
    try:
        with FileLock(folder / _LOCK, timeout=0):
            return True
    except (Timeout, OSError):
        return False


def _work_in(folder: Path) -> list[Path]:
    return [*folder.glob("*.zip"), *{path.parent for path in folder.glob("*.checkpoints/*")}]


def _age_in_days(path: Path) -> float:
    try:
        return (time() - path.stat().st_mtime) / 86400
    except OSError:  # Another run has just taken it.
        return 0.0
