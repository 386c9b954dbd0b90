"""`proofmark replay`: does a run folder's evidence still stand? It needs no server and writes nothing."""

from functools import cache
from pathlib import Path

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.manifest import CENTRES, DOMAIN, MANIFEST, Goal
from proofmark.components.dossier.opened import Dossier
from proofmark.components.errors import InputError
from proofmark.components.judge import Judge
from proofmark.components.plugins import trusting
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.problem import Problem
from proofmark.components.problems.regression import Regression
from proofmark.components.replay.changes import RESULT, Whereabouts, check_files, check_folder, check_inputs
from proofmark.components.replay.findings import Fault, Replay
from proofmark.components.replay.goals import OF_THE_MODEL, DossierReplay
from proofmark.components.replay.measurements import Bench, replay_measurements
from proofmark.components.replay.properties import Proving, replay_property
from proofmark.components.replay.requirements import replay_requirements
from proofmark.components.reporting.folder import staged
from proofmark.components.reporting.measured import Measured, models_of
from proofmark.components.reporting.originals import ORIGINALS, Originals, layout_of, open_originals
from proofmark.components.reporting.stored import TABLE, StoredRun
from proofmark.components.training.export import PROGRAM_FILE, WEIGHTS_FILE
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.reopen import Reopener, load_plugins

_SAVED_SAMPLES = ("data.json", "index.npy", "layout.npy", "x.npy", "y.npy")
_OF_A_STUDY = (TABLE, "spec:studies", "spec:perturbations", "spec:problem", "spec:tolerance", "spec:metrics")


def replay(
    folder: str | Path,
    prove: bool = False,
    trust_code: bool = False,
    inputs: Path | None = None,
    timeout: float | None = None,
) -> Replay:
    """`inputs` is the folder that the original files have moved to. `timeout` replaces each proof's limit."""
    run, find = StoredRun.open(Path(folder)), Whereabouts(inputs)
    with trusting(trust_code):
        if trust_code:
            load_plugins(run, inputs)
        return _Replayer(run, find, trust_code, Proving(prove, timeout)).replay()


def write_vnnlib(folder: Path, out: Path) -> int:
    """The dossier's certificates as VNN-LIB files, unless what they are made from has changed."""
    run, found = StoredRun.open(folder), Replay()
    if run.result.dossier is None:
        raise InputError(f"{folder} has no dossier. Run verify to get one.")
    dossier = Dossier.open(folder)
    check_files(found, folder, dossier.manifest.files | {MANIFEST: run.result.files.get(MANIFEST, "")})
    for change in found.changes.values():
        raise InputError(f"{change} So the dossier in {folder} is not as it was written.")
    with staged(out) as draft:
        return dossier.write_vnnlib(draft)


class _Replayer:
    def __init__(self, run: StoredRun, find: Whereabouts, trust_code: bool, proving: Proving) -> None:
        self.run, self.find, self.proving = run, find, proving
        self.found, self.reopener = Replay(), Reopener(run, find, trust_code)
        self.dossier: Dossier | None = None

    def replay(self) -> Replay:
        found, run = self.found, self.run
        check_folder(found, run)
        check_inputs(found, run, self.find)
        if keys := self.reopener.changed_preprocessing():
            found.changes.setdefault("spec:model", f"model.{keys[0]} has changed in {run.result.spec_file}.")
        if run.result.dossier:
            self._dossier()
        else:
            self._properties_without_dossier()
        for model in models_of(run.result):
            self._measurements(model)
        self._the_rest()
        replay_requirements(found, run)
        if RESULT in found.changes and not found.faults:
            found.faults = [
                Fault(name, "stale", found.changes[RESULT], n) for name, n in found.results.items()
            ]
        return found

    def _dossier(self) -> None:
        assert self.run.result.dossier is not None
        try:
            self.dossier = Dossier.open(self.run.folder)
        except InputError as error:
            self.found.changes.setdefault(MANIFEST, str(error))
            self.found.stands("the dossier", [MANIFEST], sum(self.run.result.dossier.results.values()))
            return
        check_files(self.found, self.run.folder, self.dossier.manifest.files)
        DossierReplay(self.found, self.run, self.dossier, self.proving, self._problem).check()

    def _problem(self, centres: Originals) -> Problem | None:
        assert self.dossier is not None
        plain: dict[str, Problem] = {
            "classification": Classification(),
            "regression": Regression(self.dossier.manifest.tolerance),
        }
        try:
            return plain.get(centres.problem) or self.reopener.subject(None, None).problem
        except InputError:
            return None

    def _properties_without_dossier(self) -> None:
        for record, question in zip(
            self.run.result.properties, self.run.spec.get("properties", ()), strict=False
        ):
            file = str(record.region.property_file)
            if not self.found.stands(record.property_id, [*OF_THE_MODEL, f"input:{file}"]):
                continue
            try:
                specification = read_vnnlib(self.find(file))
                frozen = Frozen(self.reopener.source.taking(*specification.hull()).onnx())
            except InputError as error:
                self.found.skip(
                    f"Properties of a folder without a dossier need their original files. {error}"
                )
                continue
            with self.found.reading(record.property_id):
                replay_property(self.found, record, specification, frozen, None, question, self.proving)

    def _measurements(self, model: Measured) -> None:
        goals = self.dossier.manifest.goals if self.dossier and model.folder == "." else []
        goal_of = {goal.condition: goal for goal in goals}
        own_bench = cache(lambda: self._bench(model))

        def bench_for(one: Measurement) -> Bench | None:
            return self._bench_of_goal(goal_of[one.condition]) if one.condition in goal_of else own_bench()

        def also_on(one: Measurement) -> list[str | None]:
            if goal := goal_of.get(one.condition):
                return [goal.model.exported_file, DOMAIN, *(f"{CENTRES}/{name}" for name in _SAVED_SAMPLES)]
            return [model.file(f"{ORIGINALS}/{name}") for name in _SAVED_SAMPLES if one.examples]

        replay_measurements(self.found, self.run, model, bench_for, also_on)
        if any(one.kind == "certificate" and one.condition not in goal_of for one in model.measurements):
            self.found.skip("The proofs of certificates that have no dossier: run verify to repeat them.")

    def _bench_of_goal(self, goal: Goal) -> Bench | None:
        assert self.dossier is not None
        if goal.counterexamples is None:
            return None
        centres, problem = self.dossier.centres, self._problem(self.dossier.centres)
        judge = Judge(self.dossier.frozen(goal).model, problem) if problem else None
        return Bench(centres.data, centres.layout, self.dossier.surroundings(goal).threat.domain, judge)

    def _bench(self, model: Measured) -> Bench | None:
        name = str(model.file(ORIGINALS))
        saved = open_originals(self.run.folder, name) if (self.run.folder / name).is_dir() else None
        try:
            subject = self.reopener.subject(model.model_file, saved)
        except InputError as error:
            subject, reason = None, str(error)
        if subject and subject.model.random:
            self.found.skip("Whether the saved examples mislead the model: its answers are random.")
        try:
            if subject:
                domain = self.reopener.spec.constraints.domain(subject.data)
                return Bench(
                    subject.data, layout_of(subject), domain, None if subject.model.random else subject.judge
                )
            if saved:
                self.found.skip(f"Whether the saved examples mislead the model. {reason}")
                return Bench(
                    saved.data, saved.layout, self.reopener.spec.constraints.domain(saved.data), None
                )
        except InputError as error:
            reason = str(error)
        self.found.skip(f"The saved examples. {reason}")
        return None

    def _the_rest(self) -> None:
        """Results that have nothing to replay, and so only go stale."""
        result, found = self.run.result, self.found
        inputs = [f"input:{one.role}" for one in result.inputs if one.role != "property"]
        shared = [*inputs, "spec:model", "spec:data", "spec:seed", "spec:constraints", result.model_file]
        for study in result.studies:
            found.stands(f"study {study.name}", [*shared, *_OF_A_STUDY, *study.files])
        if result.training:
            found.stands("training", [*shared, "spec:train", PROGRAM_FILE, WEIGHTS_FILE])
