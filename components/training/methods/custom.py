"""The user's own architecture."""

from __future__ import annotations

from inspect import signature
from typing import Any, ClassVar

from pydantic import Field

from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.models.guards import blamed
from proofmark.components.plugins import Function, resolve
from proofmark.components.registry import Needs
from proofmark.components.settings import PLAIN_PROBLEMS
from proofmark.components.training.architecture import Architecture


class Custom(Architecture):
    """A class or function of yours that gives a torch module. It needs --trust-code."""

    needs: ClassVar[Needs] = Needs(problems=(*PLAIN_PROBLEMS, "segmentation"))
    method: str = "custom"
    network: Function
    """`file.py:name` or `module:name`. It is given `shape` and `outputs` if it has parameters of those names."""
    arguments: dict[str, Any] = Field(default_factory=dict)

    @property
    def code(self) -> tuple[str, ...]:
        return (self.network,)

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        with blamed(f"The architecture {self.network} cannot be built"):
            make, known = resolve(self.network), {"shape": shape, "outputs": outputs}
            asked = {name: known[name] for name in signature(make).parameters if name in known}
            network = make(**asked | self.arguments)
        if not isinstance(network, torch.nn.Module):
            raise InputError(f"{self.network} gives a {type(network).__name__}, not a torch module.")
        return network
