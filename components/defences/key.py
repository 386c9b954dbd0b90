"""A watermark's secret key. It is read here, and leaves this file only as hashes."""

from __future__ import annotations

from codecs import BOM_UTF8
from hashlib import sha256, shake_256
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo

from proofmark.components.errors import InputError
from proofmark.components.settings import AnyCase, SpecPath

_SHORTEST, _LONGEST = 16, 4096


def _as_text(value: Any, info: ValidationInfo) -> str:
    return str(TypeAdapter(SpecPath).validate_python(value, context=info.context))


KeyFile = Annotated[str, PlainValidator(_as_text, json_schema_input_type=str)]
"""Text, because a file that settings hold as a `Path` travels to workers through MLflow."""
Commitment = Annotated[str, Field(pattern="^[0-9a-f]{64}$"), AnyCase]
TriggerCount = Annotated[int, Field(ge=20, le=1000)]


class Key:
    """Not a dataclass, whose text would show the secret."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def read(cls, path: str | Path, commitment: str | None = None) -> Key:
        try:
            with Path(path).open("rb") as file:
                key = cls(file.read(_LONGEST + 1).removeprefix(BOM_UTF8).strip())
        except OSError as error:
            # The path is left out, in case it is the key itself.
            raise InputError(f"Cannot read the watermark's key_file: {error.strerror}.") from None
        if not _SHORTEST <= len(key._secret) <= _LONGEST:
            raise InputError(
                f"A watermark's key has {_SHORTEST} to {_LONGEST:,} characters. Make one with: openssl rand -hex 32"
            )
        if commitment not in (None, key.commitment):
            raise InputError("The watermark's key is not the one that its commitment was made for.")
        return key

    @property
    def commitment(self) -> str:
        """Published before the model ships, it later shows that the key came first. It does not reveal the key."""
        return sha256(b"proofmark commitment\0" + self._secret).hexdigest()

    def stream(self, purpose: bytes, length: int) -> bytes:
        return shake_256(b"proofmark " + purpose + b"\0" + self._secret).digest(length)
