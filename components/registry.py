"""The method registry. Defining a subclass with a default `method` name registers it."""

import pkgutil
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from inspect import get_annotations
from typing import Any, ClassVar, Literal, Self, cast

from pydantic import GetJsonSchemaHandler, GetPydanticSchema, ValidationInfo
from pydantic_core import core_schema

from proofmark.components.errors import suggest
from proofmark.components.settings import NUMERIC_DATA, PLAIN_PROBLEMS, DataKind, ProblemKind, Settings

_REGISTERED: defaultdict[str, dict[str, Any]] = defaultdict(dict)


@dataclass(frozen=True)
class Needs:
    """What a method asks of the model, the data and the installation."""

    access: Literal["scores", "gradients", "graph"] = "scores"
    data: tuple[DataKind, ...] = NUMERIC_DATA
    problems: tuple[ProblemKind, ...] = PLAIN_PROBLEMS
    extra: str | None = None
    """An optional library, and so the extra of the same name."""


class Method(Settings):
    """A method and its settings. Each family (attack, perturbation, ...) is a direct subclass."""

    family: ClassVar[str]
    package: ClassVar[str]
    """Where the family's built-in methods live."""
    needs: ClassVar[Needs] = Needs()
    has_variants: ClassVar[bool] = False
    """Whether its name goes on after a colon."""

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
        if key not in known or (":" in name and not known[key].has_variants):
            raise ValueError(f"unknown {cls.family} '{name}'. {suggest(key, known)}")
        return known[key]


def by_name(family: type[Method], default: str | None = None) -> GetPydanticSchema:
    """Annotates a spec field that holds any method of `family`: a mapping with `method`, or just the name."""

    def choose(value: Any, info: ValidationInfo) -> Method:
        if isinstance(value, family):
            return value
        entry = {"method": value} if isinstance(value, str) else value
        if not isinstance(entry, dict):
            raise ValueError(
                f"expected a {family.family}, such as {{method: {next(iter(family.registered()))}}}"
            )
        name = entry.get("method", default)
        if not isinstance(name, str):
            raise ValueError(f"'method' must name one of: {', '.join(family.registered())}")
        key, colon, variant = name.partition(":")
        return family.named(name).model_validate(
            entry | {"method": key.lower() + colon + variant}, context=info.context
        )

    def describe(_: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        options = []
        for name, method in family.registered().items():
            method.model_rebuild()
            named = {"properties": {"method": {"pattern": f"^{name}(:.+)?$"}}}
            required = {} if name == default else {"required": ["method"]}
            # Unlike the handler itself, this files each method under $defs, once for all its uses.
            settings = cast(Any, handler).generate_json_schema.generate_inner(method.__pydantic_core_schema__)
            options.append({"type": "object", "allOf": [settings, named | required]})
        return {"anyOf": [*options, {"enum": list(family.registered())}]}

    schema = core_schema.with_info_plain_validator_function(
        choose, serialization=core_schema.simple_ser_schema("any")
    )
    return GetPydanticSchema(lambda *_: schema, describe)


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)
