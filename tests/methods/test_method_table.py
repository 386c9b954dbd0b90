"""Every entry of docs/methods.md is run. One run covers a format, a kind of data and a problem at once."""

import json
from copy import deepcopy
from dataclasses import replace
from functools import cache
from math import isnan
from pathlib import Path
from typing import NamedTuple

import pytest
from tiny_setups import VALUES, setup_of

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure
from proofmark.components.assessment.stability import mark_stability
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.models.load import open_model
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import mark_first_failures, sweep_perturbation
from proofmark.components.plugins import trusting
from proofmark.components.selection import Selector
from proofmark.components.settings import PLAIN_PROBLEMS
from proofmark.components.studies.bench import Bench
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.course import Course
from proofmark.conf.companions import other_data, other_subject
from proofmark.conf.fitting import recording, require_fit
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.method_table import FAMILIES, built_in, method_table, setups_for, yes_cells
from proofmark.conf.spec_file import load_spec
from proofmark.conf.training import Materials, start

LEAST_EFFORT = {
    "false_alarms": 0.5,
    "detectors": "distance",
    "steps": 2,
    "queries": 5,
    "tries": 1,
    "epochs": 1,
    "samples": 2,
    "permutations": 20,
    "triggers": 20,
}
"""Given to every method that has such a setting."""
ART_SCORES = {
    "method": "art:HopSkipJump",
    "parameters": {"max_iter": 1, "max_eval": 4, "init_eval": 4, "init_size": 4},
}
OWN_NETWORK = """
from math import prod
from torch import nn

def Net(shape, outputs, by_pixel):
    if by_pixel:
        return nn.Conv2d(shape[0], outputs, 1)
    return nn.Sequential(nn.Flatten(), nn.Linear(prod(shape), outputs))
"""


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def covering(method):
    """A few setups that together hold each of the method's cells. Rarer problems have only a PyTorch model."""
    setups = [
        each for each in setups_for(method) if each.problem in PLAIN_PROBLEMS or each.format == "PyTorch"
    ]
    left = yes_cells(method)
    while left:
        best = max(setups, key=lambda setup: len(left & set(setup)))
        assert left & set(best), f"No tiny model for {left}."
        left = left - set(best)
        yield best


class Opened(NamedTuple):
    content: dict
    format: str
    source: object
    subject: object


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("setups")
    (folder / "key.txt").write_text("a secret that is long enough to be a key")
    (folder / "own.py").write_text(OWN_NETWORK)
    return folder


@cache
def opened(setup, folder):
    function, content = setup_of(setup, folder)
    spec = load_spec(content)
    source = open_model(spec.model, trust_code=True, given=function)
    return Opened(
        content, setup.format, source, subject_of(spec, source, data_of(spec, spec.data, source))[0]
    )


def disturbances(case):
    """Two that hide the plain part of a sample."""
    data = case.subject.data
    if data.kind == "text":
        return [{"method": "typos", "levels": 0.5}, {"method": "spacing", "levels": 0.5}]
    plain = {"method": "gaussian_noise", "columns": list(range(VALUES // 3)) if data.kind == "table" else [0]}
    return [plain | {"levels": 5, "name": "loud"}, plain | {"levels": 9, "name": "louder"}]


def settings_for(method, case, folder):
    """By the names of a method's settings, so that a new method is likely to need no entry."""
    name, data, fields = method.model_fields["method"].default, case.content["data"], method.model_fields
    required = {
        "eps": 0.1 if case.subject.problem.graded else 1,  # A search ends early once all is broken.
        "sigma": 0.1,
        "data": data,
        "target": data,
        "models": [case.content.get("model", {})],
        "perturbations": disturbances(case),
        "site": "site",
        "key_file": folder / "key.txt",
        "network": f"{folder}/own.py:Net",
    }
    special = {
        "art": lambda: (
            ART_SCORES if case.format == "function" else {"method": "art:FastGradientMethod", "eps": 0.1}
        ),
        "custom": lambda: {"arguments": {"by_pixel": case.subject.problem.kind == "segmentation"}},
        "metamorphic": lambda: {"perturbation": disturbances(case)[0]},
        "corruption_benchmark": lambda: {"path": benchmark_file(case, folder)},
        "overlap": lambda: {
            "perturbations": disturbances(case),
            "epochs": 12,
            "batch_size": 12,
            "learning_rate": 0.1,
        },
    }
    settings = {key: value for key, value in required.items() if key in fields and fields[key].is_required()}
    settings |= {key: value for key, value in LEAST_EFFORT.items() if key in fields}
    return {"method": name} | settings | special.get(name, dict)()


def benchmark_file(case, folder):
    corruptions = disturbances(case)
    names = [each.get("name", each["method"]) for each in corruptions]
    content = {
        "shape": case.subject.data.shape,
        "corruptions": corruptions,
        "categories": [names],
        "undefined": [],
    }
    (folder / "benchmark.json").write_text(
        json.dumps(content | {"overlaps": {name: dict.fromkeys(names, 1) for name in names}})
    )
    return folder / "benchmark.json"


def planned(case, samples=None, **sections):
    """The spec with these sections, and its subject. Method selection must accept what the spec lists."""
    with trusting(True):
        spec = load_spec(case.content | sections)
    subject = recording(spec, case.subject)
    require_fit(spec, subject)
    selector = Selector(subject, spec.constraints)
    for method in (*spec.sweeps, *spec.study_methods, *(one.verifier for one in spec.certificates)):
        assert selector.refusal(method) is None
    return spec, replace(subject, data=subject.data.subset(slice(samples)))


def domain_of(spec, subject):
    return spec.constraints.domain(subject.data)


def check_rows(conditions, subject):
    assert conditions
    for condition in conditions:
        assert condition.rows["index"].tolist() == subject.data.position.tolist()
        assert condition.rows["correct"].dtype == bool
    return conditions


def run_attack(case, settings, folder):
    spec, subject = planned(case, 3, attacks=[settings])
    conditions = check_rows(sweep_attack(spec.attacks[0], subject, domain_of(spec, subject), 0), subject)
    assert (conditions[-1].rows["correct"] <= run_clean(subject).rows["correct"]).all()
    return conditions


def run_perturbation(case, settings, folder):
    spec, subject = planned(case, 12, perturbations=[settings])
    chosen = spec.perturbations[0]
    strongest = chosen.model_copy(update={"levels": chosen.fitted(Scene(subject.data)).levels[-1:]})
    return check_rows(sweep_perturbation(strongest, subject, 0), subject)


def run_verifier(case, settings, folder):
    extra = {"sigma": 0.1, "draws": 100} if settings["method"] == "smoothing" else {}
    spec, subject = planned(case, 1, certificates=[settings | {"eps": 0.001} | extra])
    conditions = check_rows(spec.certificates[0].certify(subject, domain_of(spec, subject)), subject)
    assert conditions[-1].rows["correct"].all()
    return conditions


def swept(spec, subject):
    clean = run_clean(subject)
    disturbed = [each for one in spec.perturbations for each in sweep_perturbation(one, subject, 0)]
    mark_first_failures(clean, disturbed)
    mark_stability(clean, [clean, *disturbed])
    return [clean, *disturbed]


def run_study(case, settings, folder):
    spec, subject = planned(case, studies=[settings], perturbations=disturbances(case))
    bench = Bench(
        subject,
        Scene(subject.data),
        0,
        swept(spec, subject),
        folder,
        lambda data: other_data(spec, data, case.source, subject.data),
        lambda model: other_subject(spec, model, case.source, subject),
        spec.perturbations,
    )
    outcome = spec.studies[0].run(bench)
    assert outcome.files or any(not isnan(one.value) for one in outcome.figures)


def run_trainer(case, settings, folder):
    spec, _ = planned(case, train={"eps": 0.1} | settings, attacks=[])
    trainer, data = spec.train[0], case.subject.data
    if trainer.architecture:
        with trusting(True):
            subject, fresh = start(spec, trainer, Materials(None, data, data))
            network = fresh(0)
    else:
        subject, fresh = case.subject, lambda _: deepcopy(case.subject.model.module()).requires_grad_()
        network = fresh(0)
    assert Selector(subject).refusal(trainer) is None
    others = tuple(data_of(spec, one, case.source, like=subject.data) for one in trainer.other_data)
    trained = trainer.fit(network, Course(subject.data, subject.problem, other_data=others, fresh=fresh))
    batch = subject.data.batch(slice(4))
    assert trained.history.epochs and subject.problem.loss(trained.network(batch.x), batch.y).isfinite().all()


def run_architecture(case, settings, folder):
    narrow = {"width": 4} if "width" in Architecture.named(settings["method"]).model_fields else {}
    run_trainer(case, {"method": "vanilla", "architecture": settings | narrow, "epochs": 1}, folder)


def run_metric(case, settings, folder):
    name, text = settings["method"], case.subject.data.kind == "text"
    aimed = {"method": "typo_search" if text else "fgsm", "eps": 1, "target": 1}
    brought = {
        "median_distance": lambda: run_attack(case, {"method": "deepfool"}, folder),
        "target_rate": lambda: run_attack(case, aimed, folder),
        "stable_pixels": lambda: run_verifier(case, {"method": "interval"}, folder),
        "abstention_rate": lambda: run_verifier(case, {"method": "smoothing"}, folder)[:1],
    }
    spec, subject = planned(
        case, 12, metrics=[] if name in brought else [settings], perturbations=disturbances(case)[:1]
    )
    condition = brought.get(name, lambda: swept(spec, subject))()[-1]
    (found,) = {one.value for one in measure(condition, spec.metrics) if one.metric == name}
    assert not isnan(found)


RUNS = [
    pytest.param(method, setup, id=f"{family.family} {name}: {' '.join(setup)}")
    for family in FAMILIES.values()
    for name, method in built_in(family).items()
    for setup in covering(method)
]


@pytest.mark.parametrize(("method", "setup"), RUNS)
def test_every_yes_runs(method, setup, folder):
    case = opened(setup, folder)
    assert (case.subject.data.kind, case.subject.problem.kind) == setup[1:]
    globals()[f"run_{method.family}"](case, settings_for(method, case, folder), folder)


def test_the_page_is_up_to_date():
    """Refresh it with `python -m proofmark.conf.method_table docs/methods.md`."""
    assert (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8") == method_table()
