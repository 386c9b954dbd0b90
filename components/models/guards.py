"""How intake turns files down: limits of size, trust, and other libraries' failures."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from proofmark.components.errors import InputError

MODEL_BYTES = 2**31 - 1
GZIP_BYTES = 2**29
MODEL_NODES = 100_000


@contextmanager
def blamed(what: str, cure: str = "", kind: type[InputError] = InputError) -> Iterator[None]:
    """Report a failure on the user's file or code as bad input. Their errors share no base class."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} does not exist." if error.filename else str(error)) from error
    except Exception as error:
        raise kind(f"{what}: {brief(error)}. {cure}".strip()) from error


def brief(error: Exception) -> str:
    """An error's message on one line."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} … {text[-200:]}"


def listed(names: Iterable[object], most: int = 12) -> str:
    names = [str(name) for name in names]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def refuse_past(amount: int, limit: int, what: str, cure: str = "") -> None:
    if amount > limit:
        raise InputError(f"There are more than {limit:,} {what}, which is the limit. {cure}".strip())


def require_trust(trust_code: bool, what: str) -> None:
    if not trust_code:
        raise InputError(
            f"{what} can run code when loaded. Pass --trust-code if you trust it, or use an ONNX export."
        )


def optional(package: str, extra: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise InputError(f"This model needs {package}: pip install 'proofmark[{extra}]'. {error}.") from error


def read_model_file(path: Path, limit: int = MODEL_BYTES) -> bytes:
    """A plain or gzipped file's content, measured before it is held in memory."""
    refuse_past(path.stat().st_size, limit, f"bytes in {path}")
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as stream:
        for _ in iter(partial(stream.read, 2**22), b""):
            refuse_past(stream.tell(), min(limit, GZIP_BYTES), f"bytes packed in {path}")
        stream.rewind()
        return stream.read()


def archive_members(path: Path, limit: int) -> list[str]:
    """The names in a file that may be a zip archive, once its size is known to be within the limit."""
    refuse_past(path.stat().st_size, limit, f"bytes in {path}")
    if not is_zipfile(path):
        return []
    with ZipFile(path) as archive:
        refuse_past(sum(member.file_size for member in archive.infolist()), limit, f"bytes packed in {path}")
        return archive.namelist()
