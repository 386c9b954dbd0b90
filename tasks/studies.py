"""The studies: a task each."""

from functools import partial
from time import perf_counter

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.models.load import Source, open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.scene import Scene
from proofmark.components.plugins import answering_for
from proofmark.components.studies.bench import Bench
from proofmark.components.studies.methods.amplification import Amplification
from proofmark.components.studies.study import Outcome, Study
from proofmark.components.subject import Subject
from proofmark.conf.companions import other_data, other_subject
from proofmark.conf.intake import device_of
from proofmark.tasks.model_registry import fetch_registered
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


class Intake:
    """Opens what a study names beside the spec's own model and data, and records its hashes."""

    def __init__(self, run: Run, source: Source, subject: Subject, trust_code: bool, given: object) -> None:
        self._run, self._source, self.subject, self._trust_code, self._given = (
            run,
            source,
            subject,
            trust_code,
            given,
        )

    def data(self, settings: DataSettings) -> Dataset:
        data = other_data(self._run.spec, settings, self._source, self.subject.data)
        self._run.record_inputs("study_data", data.files, data.unread)
        return data

    def model(self, settings: ModelSettings) -> Subject:
        downloads = self._run.scratch / f"model-{len(list(self._run.scratch.iterdir()))}"
        downloads.mkdir()
        source = open_model(fetch_registered(settings, downloads), trust_code=self._trust_code)
        self._run.record_inputs("study_model", source.files)
        return other_subject(self._run.spec, settings, source, self.subject, self._given)


def study_all(run: Run, intake: Intake, conditions: list[Condition]) -> list[Condition]:
    """The conditions, followed by those that the studies add."""
    spec, subject = run.spec, intake.subject
    bench = Bench(
        subject,
        Scene(subject.data, spec.constraints),
        spec.seed,
        list(conditions),
        run.result.folder,
        intake.data,
        intake.model,
        spec.perturbations or (),
        spec.metrics,
    )
    for study in spec.studies:
        run_study(run, bench, study)
    return bench.conditions


@step("study", "study: {study.method}")
def run_study(run: Run, bench: Bench, study: Study) -> None:
    started = perf_counter()
    with answering_for(study):
        outcome = study.run(bench)
    _keep(run, study, outcome, started)


@step("amplification")
def amplify(run: Run, data: Dataset) -> None:
    """For a spec without a model, whose every study writes a corpus."""
    spec = run.spec
    bind = partial(Disturbance, scene=Scene(data, spec.constraints), seed=spec.seed, device=device_of(spec))
    run.result.warnings += data.warnings
    for study in spec.studies:
        assert isinstance(study, Amplification)
        started = perf_counter()
        _keep(run, study, study.write(bind, spec.perturbations or (), spec.seed, run.result.folder), started)


def _keep(run: Run, study: Study, outcome: Outcome, started: float) -> None:
    about = {"method": study.method, "name": study.label, "seconds": round(perf_counter() - started, 4)}
    run.result.studies.append(outcome.model_copy(update=about))
    run.result.warnings += [f"{study.label}: {note}" for note in outcome.notes]
