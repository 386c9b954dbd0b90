import numpy as np
import pytest
import torch
from known_models import Function
from opened import attacked, opened
from sklearn.metrics import jaccard_score
from tiny_problems import blobs, threshold_segmenter, to_onnx
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import bounded_by_members, measure
from proofmark.components.assessment.subgroups import per_class
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.errors import InputError
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.training.unet import unet
from proofmark.components.verification.certificates import certify

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Using a non-tuple"
)
X, Y = blobs()


def figures(condition, metrics=("pixel_accuracy", "miou")):
    return {one.metric: one.value for one in measure(condition, metrics)}


def reference(answer, truth):
    answer, truth = answer[truth >= 0], truth[truth >= 0]
    return pytest.approx(
        {"pixel_accuracy": (answer == truth).mean(), "miou": jaccard_score(truth, answer, average="macro")}
    )


def worst_answer(eps):
    return np.where(Y == 1, X[:, 0] - eps, X[:, 0] + eps) > 0.5


def test_the_textbook_case():
    x = np.array([0.1, 0.9, 0.9, 0.9], np.float32).reshape(1, 1, 2, 2)
    _, subject, _ = opened(threshold_segmenter(), (x, np.array([[[0, 0], [1, 1]]])))
    assert figures(run_clean(subject)) == pytest.approx({"pixel_accuracy": 3 / 4, "miou": 7 / 12})


@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_scikit_learn(seed):
    torch.manual_seed(seed)
    network, y = nn.Conv2d(1, 5, 3, padding=1), np.random.default_rng(seed).choice([0, 1, 3, 255], Y.shape)
    _, subject, _ = opened(network, (X, y))
    answer, truth, clean = (
        network(torch.from_numpy(X)).argmax(1).numpy(),
        np.where(y == 255, -1, y),
        run_clean(subject),
    )
    assert figures(clean) == reference(answer, truth)
    each = jaccard_score(truth[truth >= 0], answer[truth >= 0], labels=[0, 1, 3], average=None)
    assert [one.value for one in per_class([clean], subject, False)] == pytest.approx(each)


class Labels(nn.Module):
    def forward(self, x):
        return x.argmax(1)


FORMS = {
    "logits": lambda: threshold_segmenter(),
    "one logit": lambda: threshold_segmenter(planes=1),
    "saturated sigmoid": lambda: nn.Sequential(threshold_segmenter(2000.0, 1), nn.Sigmoid()),
    "saturated softmax": lambda: nn.Sequential(threshold_segmenter(2000.0), nn.Softmax(1)),
    "planes last": lambda: nn.Sequential(threshold_segmenter(), Function(lambda x: x.permute(0, 2, 3, 1))),
    "flat": lambda: nn.Sequential(threshold_segmenter(), nn.Flatten()),
    "argmax": lambda: nn.Sequential(threshold_segmenter(), Labels()),
}


@pytest.mark.parametrize("form", FORMS)
def test_attack_and_proof_meet_on_a_threshold(form, tmp_path):
    model = {"path": to_onnx(FORMS[form](), X, tmp_path / "model.onnx")}
    spec, subject, _ = opened(
        None,
        (X, Y),
        model=model,
        attacks=[{"method": "pgd", "eps": [0.02, 0.2]}],
        certificates=[{"eps": [0.02, 0.2]}],
    )
    domain = spec.constraints.domain(subject.data)
    assert figures(run_clean(subject)) == reference(worst_answer(0), Y)
    for found, proven in zip(
        sweep_attack(spec.attacks[0], subject, domain, 0),
        certify(spec.certificates[0], subject, domain),
        strict=True,
    ):
        assert figures(found) == reference(worst_answer(found.level), Y)
        assert np.array_equal(proven.arrays["stable"], np.abs(X[:, 0] - 0.5) > found.level)
        assert figures(proven) == pytest.approx(
            figures(found) | {"stable_pixels": proven.arrays["stable"].mean()}
        )


@pytest.mark.parametrize("method", ["fgsm", "bim", "apgd", "strong"])
def test_every_gradient_attack_is_exact(method):
    (found,) = attacked(threshold_segmenter(500.0), (X, Y), {"method": method, "eps": 0.1})
    assert figures(found) == reference(worst_answer(0.1), Y)


def test_a_model_that_gives_only_labels_is_attacked_exactly(monkeypatch):
    monkeypatch.setattr("proofmark.components.attacks.querying.Querying.run", lambda *_: None)
    (found,) = attacked(lambda x: (x[:, 0] > 0.5).astype(int), (X, Y), {"eps": 0.1})
    assert figures(found) == reference(worst_answer(0.1), Y)


@pytest.mark.parametrize(("norm", "power", "eps"), [("l2", 2, 0.5), ("l1", 1, 1.5)])
def test_a_shared_budget_turns_the_cheapest_pixels(norm, power, eps):
    right = worst_answer(0) == Y
    prices = np.sort(
        np.where(right, np.abs(X[:, 0] - 0.5), np.inf).reshape(len(X), -1).astype(float) ** power
    )
    (found,) = attacked(threshold_segmenter(), (X, Y), {"norm": norm, "eps": eps})
    assert figures(found)["pixel_accuracy"] == pytest.approx(
        (right.sum() - (prices.cumsum(1) <= eps**power).sum()) / Y.size
    )


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(1)
    network = unet((1, 8, 8), 3, 4, 1)
    for _ in range(30):
        network(torch.rand(8, 1, 8, 8))
    network[-1].bias.data -= network.eval()(torch.rand(8, 1, 8, 8)).mean((0, 2, 3)).detach()
    return network


@pytest.mark.parametrize("method", ["interval", "crown", "auto"])
def test_proven_pixels_never_turn(network, method):
    x, eps = X[:2, :, :8, :8], 0.002
    certificates = [{"method": method, "eps": eps, "timeout": 2}]
    spec, subject, _ = opened(
        network, x, attacks=[{"method": "pgd", "eps": eps}], certificates=certificates, tolerance=0.9
    )
    assert subject.problem.kind == "segmentation" and subject.data.labels == "predicted"
    domain = spec.constraints.domain(subject.data)
    (proven,), (found,) = (
        certify(spec.certificates[0], subject, domain),
        sweep_attack(spec.attacks[0], subject, domain, 0),
    )
    stable, clean = proven.arrays["stable"], subject.data.batch(slice(None)).y
    assert 0 < stable.mean() < 1
    for _ in range(30):
        point = (torch.from_numpy(x) + eps * torch.randn(x.shape).sign()).clamp(0, 1)
        assert (network(point).argmax(1) == clean)[stable].all()
    assert all(figures(proven)[name] <= value for name, value in figures(found).items())


def test_the_worst_case_is_no_better_than_any_attack(network):
    x = X[:, :, :8, :8]
    y = np.random.default_rng(0).choice(3, (len(x), 8, 8), p=[0.8, 0.15, 0.05])
    attacks = [{"method": name, "eps": [0.01, 0.1]} for name in ("fgsm", "bim")] + [
        {"method": "square", "eps": 0.1, "queries": 20}
    ]
    spec, subject, _ = opened(network, (x, y), attacks=attacks)
    domain, clean = spec.constraints.domain(subject.data), run_clean(subject)
    members = [one for attack in spec.attacks for one in sweep_attack(attack, subject, domain, 0)]
    conditions = [clean, *members, *worst_cases(clean, members)]
    overall = bounded_by_members(
        [one for each in conditions for one in measure(each, subject.problem.metrics)]
    )
    found = [*overall, *per_class(conditions, subject, False)]
    for worst in (one for one in found if one.method == "worst"):
        alike = (one for one in found if (one.metric, one.group) == (worst.metric, worst.group))
        assert worst.value == min(one.value for one in alike if (one.level or 0) <= worst.level)


@pytest.mark.parametrize("stage", ["before", "source"])
@pytest.mark.parametrize(
    ("method", "level"), [("flip_horizontal", 0.5), ("rotation", 90), ("translation", 3)]
)
def test_masks_move_with_their_image(method, level, stage):
    entry = {"method": method, "levels": level, "stage": stage, "fill": 1}
    spec, subject, _ = opened(threshold_segmenter(), (X, X > 0.5), perturbations=[entry])
    (moved,) = sweep_perturbation(spec.perturbations[0], subject, 0)
    assert figures(moved) == {"pixel_accuracy": 1, "miou": 1}
    assert set(moved.rows["pixels"]) == {16 * (13 if method == "translation" else 16)}


def test_a_constant_answer_draws_a_warning():
    assert "constant model" in opened(Function(lambda x: x - 2), (X, Y))[2].warnings[0]
    assert not opened(threshold_segmenter(), (X, Y))[2].warnings


def test_a_nan_is_wrong():
    x = np.concatenate([X[:1].clip(0.2), X[1:]])
    _, subject, _ = opened(Function(lambda x: torch.cat([0.5 - x, (x - 0.1).sqrt() * 0], 1)), (x, x > 0.5))
    assert figures(run_clean(subject))["pixel_accuracy"] == pytest.approx((x >= 0.1).mean())


@pytest.mark.parametrize(
    ("network", "y", "message"),
    [
        (threshold_segmenter(), Y * 2, "has the class 2, but the model has 2 classes"),
        (threshold_segmenter(), np.arange(8) % 2, "Set data.masks"),
        (nn.Conv2d(1, 2, 3), Y, "None of the model's outputs is a map"),
        (Function(lambda x: {"a": x - 0.5, "b": 0.5 - x}), Y, "model.output_name"),
        (Function(lambda x: 3 * x), Y, "Set model.output"),
    ],
)
def test_what_does_not_fit_is_refused(network, y, message):
    with pytest.raises(InputError, match=message):
        opened(network, (X, y))
