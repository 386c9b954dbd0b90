"""Metrics, subgroups, studies and plugins, from the spec to the run folder."""

import json

import numpy as np
import pandas as pd
import pytest
from known_models import FIVE_X, FIVE_Y, random_images, small_convnet, subject_for, threshold
from mlflow import MlflowClient

import proofmark
from proofmark import InputError
from proofmark.components import registry
from proofmark.components.plugins import trusting
from proofmark.conf.fitting import fitted, require_fit, require_groups
from proofmark.conf.spec_file import load_spec
from proofmark.conf.suite import with_default_suite
from proofmark.tasks.tracking import tracking_uri

PLUGIN = """
from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Needs

class Sag(Perturbation):
    method: str = "sag"
    def apply(self, x, level, draws, scene):
        return x - level

class Doubt(Metric):
    method: str = "doubt"
    def value(self, rows):
        return 1 - rows["confidence"].mean()

class Corner(Attack):
    needs = Needs("scores")
    method: str = "corner"
    def run(self, search):
        rows = search.open_rows
        search.offer(rows, search.region[rows].centre - search.threat.eps)

def mirrored(x):
    return 1 - x
"""
ODD = "<i>../{x}</i>"


@pytest.fixture
def plugin(tmp_path):
    """A file of the user's methods, which are forgotten afterwards."""
    (tmp_path / "mine.py").write_text(PLUGIN)
    yield tmp_path / "mine.py"
    for family, name in (("perturbation", "sag"), ("metric", "doubt"), ("attack", "corner")):
        registry._REGISTERED[family].pop(name, None)


def test_everything_reaches_the_run_folder(plugin, tmp_path):
    table = pd.DataFrame(
        {"x": np.ravel(FIVE_X * 40), "y": FIVE_Y * 40, "site": [ODD, ODD, "b", "b", "b"] * 40}
    )
    table.to_csv(tmp_path / "data.csv", index=False)
    data = {"path": str(tmp_path / "data.csv"), "target": "y", "features": "x"}
    spec = {
        "plugins": [str(plugin)],
        "data": data | {"groups": "site"},
        "attacks": [{"method": "corner", "eps": 0.1}],
        "perturbations": [
            {"method": f"{plugin}:Sag", "levels": [0.1, 0.25]},
            {"method": "noise", "repeats": 2},
        ],
        "metrics": ["accuracy", "auroc", "doubt"],
        "studies": [
            {"method": "metamorphic", "name": ODD, "transform": f"{plugin}:mirrored", "permute": [1, 0]},
            {"method": "ood", "data": data | {"limit": 7}},
            {"method": "shift", "data": data},
        ],
        "requirements": [
            {"metric": "stability", "at_least": 0.9},
            {"by": "site", "group": ODD, "at_least": 0.9},
            {"by": "site", "at_least": 0.9},
            {"method": "sag", "level": 0.1, "max_drop_points": 20},
            {"metric": "recall", "by": "class", "group": 1, "method": "corner", "at_least": 0.9},
        ],
    }

    def model(x):
        return np.concatenate([x - 0.5, 0.5 - x], 1)

    with pytest.raises(InputError, match="--trust-code"):
        proofmark.evaluate(spec, tmp_path / "refused", model=model)
    result = proofmark.evaluate(spec, tmp_path / "run", trust_code=True, model=model)
    assert [one.verdict for one in result.requirements] == [
        "meets",
        "meets",
        "does not meet",
        "undetermined",
        "meets",
    ]
    accuracies = [one for one in result.measurements if one.metric == "accuracy"]
    assert [one.method for one in accuracies] == ["corner", "worst", "sag", "sag", *["noise"] * 5]
    assert [one.value for one in accuracies[:4]] == [0.6, 0.6, 0.6, 0.4]

    samples = pd.read_parquet(result.folder / "samples.parquet")
    assert samples["correct"].dtype == bool and set(samples["kind"]) == {
        "clean",
        "attack",
        "perturbation",
        "study",
    }
    for one in (one for one in result.subgroups if one.metric == "accuracy"):
        rows = samples[(samples["condition"] == one.condition) & (samples["group_site"] == one.group[0])]
        assert rows["correct"].mean() == pytest.approx(one.value)
    stored = json.loads((result.folder / "result.json").read_text())
    assert [one["name"] for one in stored["studies"]] == [ODD, "ood", "shift"]
    assert {"plugin", "study_data"} <= {one["role"] for one in stored["inputs"]}
    assert "<i>" not in result.report.read_text() and "&lt;i&gt;" in result.report.read_text()
    logged = MlflowClient(tracking_uri()).get_run(result.mlflow_run_id).data.metrics
    assert logged["clean/accuracy/site/worst_group"] == pytest.approx(2 / 3) and "shift/mmd_p" in logged
    with trusting(True):
        assert len(load_spec(result.folder / "spec.yaml").perturbations[1].levels) == 5


def test_a_corpus_needs_no_model_and_no_labels(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((3, 8, 8, 3), np.uint8))
    spec = {
        "data": {"path": str(tmp_path / "data.npz")},
        "perturbations": ["snow"],
        "studies": ["amplification"],
    }
    result = proofmark.evaluate(spec, tmp_path / "run")
    assert len(pd.read_parquet(result.folder / result.studies[0].files[0])) == 3 * 5
    with pytest.raises(InputError, match="no model"):
        proofmark.evaluate(spec | {"requirements": [{"at_least": 0.5}]}, tmp_path / "judged")


def test_code_runs_only_on_trust_and_cannot_replace_a_built_in(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        PLUGIN.split("class Doubt")[0].replace('"sag"', '"fog"') + "open(__file__ + '.ran', 'w').close()"
    )
    for spec in (
        {"plugins": str(path)},
        {"metrics": [f"{path}:Doubt"]},
        {"studies": [{"method": "metamorphic", "expect": f"{path}:mirrored"}]},
    ):
        with pytest.raises(InputError, match="--trust-code"):
            load_spec(spec)
    assert not (tmp_path / "mine.py.ran").exists()
    for _ in range(2):
        with trusting(True), pytest.raises(InputError, match="redefines the built-in perturbation 'fog'"):
            load_spec({"plugins": [str(path)]})
    assert type(load_spec({"perturbations": ["fog"]}).perturbations[0]).__name__ == "Fog"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"perturbations": [{"method": "lost_pixels", "levels": 10}]}, "from 0 to 1"),
        ({"perturbations": ["noise", "noise"]}, "Tell them apart"),
        ({"perturbations": [{"method": "noise", "name": "clean"}]}, "Tell them apart"),
        (
            {"perturbations": ["noise"], "requirements": [{"method": "noise", "level": 9, "at_least": 0}]},
            "nothing",
        ),
        ({"metrics": ["aurok"]}, "Did you mean 'auroc'"),
        ({"metrics": ["mae"]}, "not for classification"),
        ({"studies": ["first_failure"]}, "lists none"),
        ({"requirements": [{"metric": "f1", "at_least": 0}]}, "under `metrics`"),
        ({"requirements": [{"metric": "stability", "at_least": 0}]}, "matches nothing"),
        ({"requirements": [{"max_drop_points": 1}]}, "needs a method"),
        ({"requirements": [{"by": "sex", "at_least": 0}]}, r"data\.groups"),
        ({"requirements": [{"by": "site", "group": "nort", "at_least": 0}]}, "Did you mean 'north'"),
    ],
)
def test_a_bad_spec_names_its_fault(spec, message):
    subject = subject_for(threshold, FIVE_X, FIVE_Y, groups={"site": np.array(["north"] * 5)})
    with pytest.raises(InputError, match=message):
        loaded = fitted(load_spec(spec), subject)
        require_fit(loaded, subject)
        require_groups(loaded, subject.data)


@pytest.mark.parametrize(
    ("x", "expected", "absent"),
    [
        (random_images(), {"gaussian_noise", "jpeg", "rotation"}, {"noise"}),
        (random_images()[:, 0], {"noise", "drift", "gaps"}, {"gaussian_noise", "outliers"}),
        (
            random_images()[:, 0, 0],
            {"noise", "missing_cells", "outliers"},
            {"gaussian_noise", "category_swaps"},
        ),
    ],
)
def test_the_default_suite_suits_the_data(x, expected, absent):
    subject = subject_for(small_convnet() if x.ndim == 4 else lambda x: x.flatten(1), x)
    chosen = {one.method for one in fitted(with_default_suite(load_spec({}), subject), subject).perturbations}
    assert expected <= chosen and not absent & chosen
