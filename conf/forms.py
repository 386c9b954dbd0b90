"""The fields of the run forms, and the spec that their answers make. The choices come from the registry."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, WithJsonSchema
from ruamel.yaml import YAML, YAMLError

from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import BROUGHT_BY_ATTACKS
from proofmark.components.attacks.attack import Attack
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.settings import HUB_NAME, SUFFIXES
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.plugins import is_users
from proofmark.components.registry import Method
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier
from proofmark.conf.presets import Preset
from proofmark.conf.spec import Export
from proofmark.conf.spec_file import load_spec

Content = dict[str, Any]
NONE = "none"


def _names(family: type[Method], without: Iterable[str] = ()) -> tuple[str, ...]:
    return tuple(
        name for name, one in family.registered().items() if name not in without and not is_users(one)
    )


if TYPE_CHECKING:
    _Attack = str
    _Perturbation = str
    _Metric = str
    _Verifier = str
    _Trainer = str
    _Architecture = str
    _Norm = str
else:
    _Attack, _Perturbation, _Trainer = (Literal[_names(one)] for one in (Attack, Perturbation, Trainer))
    _Metric = Literal[_names(Metric, BROUGHT_BY_ATTACKS)]
    _Verifier, _Architecture = (Literal[(NONE, *_names(one))] for one in (Verifier, Architecture))
    _Norm = Attack.model_fields["norm"].annotation


class Setting(BaseModel):
    key: str = Field(description="Such as attacks.pgd.steps, train.learning_rate or model.normalize.mean.")
    value: str = Field(description="Such as 100, true or [0, 255].")


# A choice of types would show as tabs. The API and the command line may still send a spec's content, or null.
_TEXT = WithJsonSchema({"type": "string"})
SpecField = Annotated[
    str | Content | None, _TEXT, Field(description="A spec file on the worker. Or give a model and data.")
]
BaseSpec = Annotated[
    str, Field(description="A spec file to start from. What you choose here replaces its sections.")
]
Model = Annotated[
    str | None, _TEXT, Field(description="A file on the worker, models:/name@alias, or a hub name.")
]
Data = Annotated[str | None, _TEXT, Field(description="The test data: a file or folder on the worker.")]
TrainingData = Annotated[str, Field(description="Without it, a fifth of the data is kept back for testing.")]
Target = Annotated[str, Field(description="For a table: the column of labels.")]
PresetField = Annotated[
    Preset, Field(description="Without a spec: 50, 200 or 1,000 samples, and ever more effort.")
]
Out = Annotated[
    str | None, _TEXT, Field(description="A new folder on the worker. MLflow gets a copy in any case.")
]
TrustCode = Annotated[bool, Field(description="Allow plugins, and model formats that can run code.")]
Rebaseline = Annotated[bool, Field(description="Make this audit the baseline, if it meets the requirements.")]
Attacks = Annotated[Sequence[_Attack], Field(description="The worst case over them is the headline figure.")]
Norm = Annotated[_Norm, Field(description="How a budget is measured.")]
Budgets = Annotated[
    str, Field(description="Such as 2/255, 4/255. For linf, leave it empty to suit the data.")
]
Perturbations = Annotated[Sequence[_Perturbation], Field(description="Each runs at its five severities.")]
Metrics = Annotated[Sequence[_Metric], Field(description="Without any, the problem's own.")]
VerifierField = Annotated[_Verifier, Field(description="Proves each sample's answer within the budgets.")]
Properties = Annotated[Sequence[str], Field(description="VNN-LIB files on the worker.")]
Trainers = Annotated[Sequence[_Trainer], Field(description="Each trains a model, at the middle budget.")]
ArchitectureField = Annotated[_Architecture, Field(description="With none, training starts from the model.")]
Exports = Annotated[
    Sequence[Export], Field(description="The ONNX file is always made, since it is what is measured.")
]
Samples = Annotated[
    int, Field(ge=0, description="How many to draw from the data. 0 takes all, or the spec's.")
]
Settings = Annotated[
    Sequence[Setting], Field(description="Any other key of a spec, with dots between its parts.")
]
EVERY_EXPORT = get_args(Export)


def absolute(path: str, field: str) -> str:
    """A worker starts each run in a temporary folder, which it then deletes."""
    if not Path(path.strip()).expanduser().is_absolute():
        raise InputError(f"{field}: '{path}' must be an absolute path on the worker's machine.")
    return path.strip()


def inputs(spec: str | Content | None, model: str | None, data: str | None, target: str = "") -> Content:
    """The spec's content, if there is one, with the model and data of the form."""
    source = absolute(spec, "spec") if spec and isinstance(spec, str) else spec
    content = load_spec(source).model_dump(mode="json", exclude_none=True) if source else {}
    if model:
        model = model.strip()
        is_file = model.lower().endswith(tuple(one for each in SUFFIXES.values() for one in each))
        is_name = model.startswith("models:/") or (HUB_NAME.fullmatch(model) and not is_file)
        put(content, "model.path", model if is_name else absolute(model, "model"))
    if data:
        put(content, "data.path", absolute(data, "data"))
    if target.strip():
        put(content, "data.target", target.strip())
    # Every version of a registered model belongs to one series of audits.
    registered = re.match(r"models:/([^/@]+)", model or "")
    return {"name": registered[1] if registered else Path(model or data or "proofmark").stem} | content


def with_training_data(content: Content, path: str) -> Content:
    """It is read as the test data is. Without a file of its own, the two are the sides of one split."""
    test = content.get("data", {})
    reading = {key: value for key, value in test.items() if key not in ("limit", "sample", "split", "labels")}
    trainers = content["train"] if isinstance(content["train"], list) else [content["train"]]
    if path:
        training = reading | {"path": absolute(path, "training_data")}
    elif trainers[0].get("data", {}).get("path"):
        return content
    else:
        test = test | {"split": test.get("split") or {"take": "test"}}
        training = test | {"limit": None, "sample": None, "split": test["split"] | {"take": "train"}}
    return content | {"data": test, "train": [one | {"data": training} for one in trainers]}


def budgets_in(text: str) -> list[str]:
    if re.search(r"(^|[\s;])0,\d", text):
        raise InputError(f"budgets: write '{text}' with decimal points, as in 0.03, 0.1.")
    return re.findall(r"[^\s,;\[\]]+", re.sub(r"\s*/\s*", "/", text))


def apply(content: Content, settings: Iterable[Setting]) -> None:
    for one in settings:
        try:
            value = YAML(typ="safe", pure=True).load(one.value)
        except YAMLError:
            value = one.value
        put(content, one.key.strip(), value)


def put(content: Any, key: str, value: Any) -> None:
    """In a list of methods, a method's name picks its entry; any other key goes to every entry."""
    head, _, rest = key.partition(".")
    if isinstance(content, list) and all(isinstance(one, dict) for one in content):
        named = [one for one in content if rest and one.get("method") == head]
        if not content or (rest and not named and head not in ("data", "architecture")):
            chosen = [str(one.get("method")) for one in content]
            raise InputError(f"settings: '{head}' is not among the chosen methods. {suggest(head, chosen)}")
        for one in named or content:
            put(one, rest if named else key, value)
    elif not isinstance(content, dict):
        raise InputError(f"settings: there is no '{key}' inside {content}.")
    elif rest:
        put(content.setdefault(head, {}), rest, value)
    else:
        content[head] = value
