"""The run folder: written aside and renamed into place, so that it is whole or absent."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proofmark.components.errors import InputError


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists, and an earlier run is never overwritten. Choose another --out."
        )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a draft that becomes `folder` on success. A failed draft is kept only if it holds work."""
    refuse_occupied(folder)
    draft = folder.with_name(f".{folder.name}.unfinished-{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot create the run folder {folder}: {error.strerror}.") from error
    try:
        yield draft
        refuse_occupied(folder)
        draft.rename(folder)
    except BaseException as error:
        if any(path.is_file() for path in draft.rglob("*")):
            error.add_note(f"What was finished is kept in {draft}.")
        else:
            shutil.rmtree(draft)
        raise
