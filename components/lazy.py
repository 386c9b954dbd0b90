"""`torch` for the files that define methods: imported on first use, so that checking a spec stays quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


class _DeferredTorch:
    def __getattr__(self, name: str) -> Any:
        value = getattr(import_module("torch"), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import torch
else:
    torch = _DeferredTorch()
