"""The method registry. Defining a subclass with a default `method` name registers it."""

import pkgutil
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from inspect import get_annotations
from typing import Any, ClassVar, Literal, Self, get_args

from proofmark.components.errors import suggest
from proofmark.components.settings import DataKind, ProblemKind, Settings

_REGISTERED: defaultdict[str, dict[str, Any]] = defaultdict(dict)


@dataclass(frozen=True)
class Needs:
    """What a method asks of the model and the data. Method selection reads nothing else."""

    access: Literal["scores", "gradients", "graph"] = "scores"
    data: tuple[DataKind, ...] = get_args(DataKind)
    problems: tuple[ProblemKind, ...] = get_args(ProblemKind)


class Method(Settings):
    """A method and its settings. Each family (attack, perturbation, ...) is a direct subclass."""

    family: ClassVar[str]
    package: ClassVar[str]
    """Where the family's built-in methods live."""
    needs: ClassVar[Needs] = Needs()

    method: str

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        name = cls.model_fields["method"].default
        if isinstance(name, str) and "method" in get_annotations(cls):
            _REGISTERED[cls.family][name] = cls

    @classmethod
    def registered(cls) -> dict[str, type[Self]]:
        """Every method of this family, by name."""
        _import_all(cls.package)
        return dict(sorted(_REGISTERED[cls.family].items()))

    @classmethod
    def named(cls, name: str) -> type[Self]:
        """The method that a spec names. In `art:DeepFool`, the part before the colon chooses."""
        known = cls.registered()
        key = name.partition(":")[0].lower()
        if key not in known:
            raise ValueError(f"unknown {cls.family} '{name}'. {suggest(key, known)}")
        return known[key]


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)
