"""Reading a user's text file of bounded size, however it was packed or encoded."""

import codecs
import gzip
import zlib
from io import BytesIO
from pathlib import Path

from proofmark.components.errors import InputError


def read_text(path: Path, limit: int, errors: str = "strict") -> tuple[str, bytes]:
    """The text, with every line ending in a line feed, and the bytes as stored. `limit` holds for both.

    `errors` is as for `bytes.decode`: "replace" suits a format in which only comments are free text.
    """
    try:
        with path.open("rb") as file:
            content = stored = file.read(limit + 1)
        if path.suffix.lower() == ".gz" and len(stored) <= limit:
            content = gzip.GzipFile(fileobj=BytesIO(stored)).read(limit + 1)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(content) > limit:
        raise InputError(f"{path} is too large: more than {limit // 2**20} MiB, which is the limit.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell writes.
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig", errors)
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8. Save it in that encoding.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n"), stored
