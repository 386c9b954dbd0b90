"""What is refused before any work starts. The flows and `proofmark check` both go through here."""

from collections.abc import Iterable
from dataclasses import replace

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models.load import Source
from proofmark.components.registry import Method
from proofmark.components.selection import Choice, Selector
from proofmark.components.subject import Subject
from proofmark.components.verification.properties import Instance
from proofmark.components.verification.questions import Property
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.fitting import fitted, require_fit, require_groups
from proofmark.conf.spec import Spec
from proofmark.conf.training import Materials, start


def admit(spec: Spec, subject: Subject, methods: Iterable[Method]) -> list[Choice]:
    """A method that the spec lists is never skipped: if it cannot run, the run stops."""
    require_fit(spec, subject)
    selector, choices = Selector(subject, spec.constraints), []
    for method in methods:
        if refusal := selector.refusal(method):
            raise Unsupported(refusal)
        choices.append(selector.consider(method))
    return choices


def admit_training(spec: Spec, materials: Materials) -> list[Choice]:
    """Each trainer, and all that will measure its model. The network that it starts from stands in for that."""
    if materials.training.labels == "none":
        raise InputError("The training data has no labels. For a table, set train.data.target.")
    require_groups(spec, materials.test)
    choices = []
    for trainer in spec.train:
        learner = start(spec, trainer, materials)[0]
        # The export normalises by itself, so nothing can act after that.
        tested = replace(learner, model=replace(learner.model, normalisation=None), data=materials.test)
        measures = [*spec.sweeps, *spec.study_methods, *(spec.verifiers if trainer.certifies else ())]
        choices += admit(spec, learner, [trainer, *trainer.augment])
        choices += admit(spec, tested, measures)
        fitted(spec, tested)
    return choices


class Properties(list[tuple[Property, Source]]):
    """Each property with the model in its units. A file that is malformed or does not fit the model is refused."""

    def __init__(self, questions: tuple[Property, ...], source: Source) -> None:
        self.source = source
        self.parsed = {path: read_vnnlib(path) for path in dict.fromkeys(one.vnnlib for one in questions)}
        super().__init__((one, source.taking(*self.parsed[one.vnnlib].hull())) for one in questions)
        for parsed in {(one.inputs, one.outputs): one for one in self.parsed.values()}.values():
            model = self[0][1]
            Instance.of(parsed, model.onnx(), model.run, "cpu")
