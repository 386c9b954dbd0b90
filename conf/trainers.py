"""The spec's `train` section: one trainer, or several."""

from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SerializerFunctionWrapHandler, WrapSerializer

from proofmark.components.registry import by_name
from proofmark.components.training.trainer import Trainer


def _listed(section: Any) -> Any:
    """Under `method`, a list holds names, or mappings that override the section's other keys."""
    if isinstance(section, list | tuple):
        return section
    if not isinstance(section, dict) or not isinstance(section.get("method"), list):
        return [] if section is None else [section]
    entries = [one if isinstance(one, dict) else {"method": one} for one in section["method"]]
    keys = [_keys_of(one.get("method")) for one in entries]
    # A key such as `steps` goes to the methods that have it. One that none has stays, to be refused.
    unknown = section.keys() - set().union(*keys)
    return [
        {key: value for key, value in section.items() if key in own or key in unknown} | one
        for one, own in zip(entries, keys, strict=True)
    ]


def _keys_of(method: object) -> set[str]:
    return set(Trainer.registered().get(str(method).lower(), Trainer).model_fields)


def _comparable(trainers: tuple[Trainer, ...]) -> tuple[Trainer, ...]:
    for label, count in Counter(one.label.lower() for one in trainers).items():
        if count > 1 or label == "before":
            raise ValueError(f"two models would be called '{label}'. Tell them apart with `name`")
    if any(one.data != trainers[0].data for one in trainers):
        raise ValueError("every method must train on the same data")
    return trainers


def _unlisted(trainers: tuple[Trainer, ...], serialise: SerializerFunctionWrapHandler) -> Any:
    entries = serialise(trainers)
    return entries[0] if len(entries) == 1 else entries


NamedTrainer = Annotated[Trainer, by_name(Trainer)]
Trainers = Annotated[
    tuple[NamedTrainer, ...],
    Field(max_length=50),
    BeforeValidator(_listed, json_schema_input_type=NamedTrainer | list[NamedTrainer] | dict[str, Any]),
    AfterValidator(_comparable),
    WrapSerializer(_unlisted),
]
