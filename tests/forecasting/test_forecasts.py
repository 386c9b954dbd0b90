from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from known_models import Function
from opened import attacked, opened
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure, named
from proofmark.components.assessment.outputs import by_output
from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.condition import Condition
from proofmark.components.errors import InputError
from proofmark.components.intake.forecasts import in_forecast_shape
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.certificates import certify
from proofmark.conf.fitting import require_groups

ERRORS = [named("mae"), named("rmse")]
EPS = 0.25


@pytest.fixture
def ramps(tmp_path):
    """`slow` rises by 1 each step and `fast` by 10."""
    pd.DataFrame({"slow": np.arange(40) + 0.5, "fast": np.arange(40) * 10 + 0.5}).to_csv(
        tmp_path / "a.csv", index=False
    )
    return {"path": tmp_path / "a.csv", "target": ["slow", "fast"], "window": {"length": 4, "horizon": 3}}


def last_value(x):
    return x[:, :, -1:].expand(-1, -1, 3)


def figures(measurements):
    return {(one.metric, *one.by, *one.group): one.value for one in measurements}


@pytest.mark.parametrize("laid_out", [lambda y: y, lambda y: y.mT, lambda y: y.mT.flatten(1)], ids=range(3))
def test_errors_by_horizon_and_channel_in_any_layout(ramps, laid_out):
    model = Function(lambda x: laid_out(last_value(x)))
    _, subject, _ = opened(model, data=ramps, model={"input_shape": [2, 4]}, problem="regression")
    clean = run_clean(subject)
    found = figures([*measure(clean, ERRORS), *by_output([clean], subject.data, ERRORS)])
    expected = {("mae",): 11, ("mae", "channel", "slow"): 2, ("rmse", "channel", "fast"): (1400 / 3) ** 0.5}
    expected |= {("mae", "horizon", str(step)): 5.5 * step for step in (1, 2, 3)}
    assert len(found) == 12 and {key: found[key] for key in expected} == pytest.approx(expected)
    batch = subject.data.batch(slice(1))
    answer, truth = subject.problem.depict(subject.model.scores(batch.x)[0], batch.y[0], subject.data)
    assert answer.channels == ("slow", "fast") and answer.forecast.tolist() == [[3.5] * 3, [30.5] * 3]
    assert truth.forecast.tolist() == [[4.5, 5.5, 6.5], [40.5, 50.5, 60.5]]


def test_a_retrained_forecaster_keeps_its_layout(ramps):
    content = {"data": ramps, "model": {"input_shape": [2, 4]}, "problem": "regression"}
    _, before, _ = opened(Function(last_value), **content)
    _, after, _ = opened(in_forecast_shape(before.model.module(), before.data), **content)
    assert run_clean(after).rows["absolute_error"].mean() == 11


def test_requirements_on_a_horizon(ramps):
    def judged(**requirement):
        content = {"data": ramps, "model": {"input_shape": [2, 4]}, "problem": "regression"}
        spec, subject, _ = opened(
            Function(last_value), requirements=[{"metric": "mae", **requirement}], **content
        )
        require_groups(spec, subject.data)
        return spec.requirements[0].judge(by_output([run_clean(subject)], subject.data, ERRORS)).verdict

    assert (
        judged(by="horizon", group=1, at_most=9) == judged(by="channel", group="slow", at_most=3) == "meets"
    )
    assert judged(by="horizon", at_most=9) == "does not meet"
    with pytest.raises(InputError, match="matches nothing"):
        judged(by="horizon", group=4, at_most=6)


def linear_case(steps, channels, count=24):
    """A linear forecaster of ten inputs, its data, and its errors at every corner of each sample's box."""
    torch.manual_seed(steps)
    layer, x = nn.Linear(10, steps * channels).requires_grad_(False), torch.randn(count, 1, 10)
    y = layer(x[:, 0]) + 0.2 * torch.randn(count, steps * channels)
    corners = x + EPS * torch.tensor(list(product((-1.0, 1.0), repeat=10)))
    errors = (layer(corners) - y[:, None]).abs().unflatten(2, (steps, channels)).numpy()
    return nn.Sequential(nn.Flatten(), layer), (x.numpy(), y.view(count, steps, channels).numpy()), errors


def exact_columns(errors):
    parts = {"": errors}
    for by, axis, first in (("horizon", 2, 1), ("channel", 3, 0)):
        each = np.split(errors, errors.shape[axis], axis)
        parts |= {f"_{by}_{number}": part for number, part in enumerate(each, first) if len(each) > 1}
    return {
        name + suffix: (part**power).mean((2, 3)).max(1)
        for suffix, part in parts.items()
        for name, power in (("absolute_error", 1), ("squared_error", 2))
    }


@pytest.mark.parametrize(
    ("method", "steps", "channels"),
    [
        ("fgsm", 1, 1),
        ("pgd", 1, 1),
        ("apgd", 1, 1),
        ("strong", 1, 1),
        ("strong", 2, 2),
        ("strong", 6, 1),
        ("strong", 4, 2),
    ],
)
def test_attacks_reach_every_exact_worst_case(method, steps, channels):
    model, data, errors = linear_case(steps, channels)
    (found,) = attacked(model, data, {"method": method, "eps": EPS}, problem="regression")
    for name, exact in exact_columns(errors).items():
        np.testing.assert_allclose(found.rows[name], exact, rtol=1e-4, err_msg=name)


def test_pgd_is_exact_at_each_horizon_and_the_worst_case_keeps_that():
    model, data, errors = linear_case(3, 1)
    found = [
        *attacked(model, data, {"method": "pgd", "eps": EPS}),
        *attacked(model, data, {"method": "square", "eps": EPS, "queries": 3}),
    ]
    (worst,) = worst_cases(run_clean(opened(model, data)[1]), found)
    for name, exact in exact_columns(errors).items():
        if name != "squared_error":
            np.testing.assert_allclose(worst.rows[name], exact, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("l1", np.inf)])
def test_other_norms_reach_the_exact_mean_error(norm, dual):
    model, (x, y), _ = linear_case(4, 1)
    (found,) = attacked(model, (x, y), {"method": "strong", "eps": EPS, "norm": norm})
    signs, clean = np.array(list(product((-1, 1), repeat=4))), model(torch.tensor(x)).numpy() - y[:, :, 0]
    reach = EPS * np.linalg.norm(signs @ model[1].weight.numpy(), dual, axis=1)
    np.testing.assert_allclose(found.rows["absolute_error"], (clean @ signs.T + reach).max(1) / 4, rtol=1e-4)


@pytest.mark.parametrize("method", ["crown", "interval"])
def test_proven_bounds_are_exact_for_each_output_and_hold_for_their_means(method):
    model, data, errors = linear_case(3, 2, count=4)
    spec, subject, _ = opened(model, data, certificates=[{"method": method, "eps": EPS}])
    (proven,) = certify(spec.certificates[0], subject, spec.constraints.domain(subject.data))
    half_width = (proven.arrays["output_upper"] - proven.arrays["output_lower"]) / 2
    np.testing.assert_allclose(half_width[0], EPS * model[1].weight.abs().sum(1), rtol=1e-3)
    np.testing.assert_allclose(
        proven.rows["absolute_error_horizon_2"], errors.max(1)[:, 1].mean(1), rtol=1e-3
    )
    assert all((proven.rows[name] >= exact).all() for name, exact in exact_columns(errors).items())


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("steps", [2, 4])
def test_targets_that_are_laid_out_as_the_samples_are(steps, last, flat):
    x = np.random.default_rng(0).standard_normal((5, 2, 9), np.float32)
    y = x[:, :, -steps:] + np.float32([[1], [3]])
    x, y = (each.swapaxes(1, 2).copy() if last else each for each in (x, y))

    def forecast(x):
        ahead = x[:, -steps:] if last else x[:, :, -steps:]
        return ahead.flatten(1) if flat else ahead

    subject = opened(Function(forecast), (x, y), model={"input_shape": x.shape[1:]})[1]
    found = figures(by_output([run_clean(subject)], subject.data, ERRORS[:1]))
    expected = {("mae", "horizon", str(step + 1)): 2 for step in range(steps)}
    assert found == pytest.approx(expected | {("mae", "channel", "0"): 1, ("mae", "channel", "1"): 3})


@pytest.mark.parametrize(("shape", "ahead"), [((9,), (3, 1)), ((4,), (2, 2)), ((8, 8), (3, 8))])
def test_a_forecast_from_a_row_or_a_square_window(shape, ahead):
    x = torch.randn(5, *shape)
    model = Function(lambda x: x.flatten(1)[:, : ahead[0] * ahead[1]].reshape(-1, *ahead))
    layout = {"layout": "channels_last"} if len(shape) == 2 else {}
    given = (x.numpy(), model(x).numpy() + 1)
    subject = opened(model, given, model={"input_shape": shape, **layout}, data=layout)[1]
    assert run_clean(subject).rows["absolute_error"].to_numpy() == pytest.approx(1, abs=1e-5)


def test_an_error_from_a_larger_budget_stays_out_of_a_smaller_ones_worst_case():
    x = np.zeros((1, 2), np.float32)
    subject = opened(Function(lambda x: x), (x, x), problem="regression", model={"input_shape": [2]})[1]
    ledger, found = Ledger(subject.judge, subject.data.batch(slice(1))), []
    # The second has the smaller mean error, so the first stays the example.
    for eps, point in ((0.1, [0.1, 0.1]), (0.2, [0.12, 0.0])):
        ledger.offer(Threat("linf", eps, Domain()), torch.tensor([0]), torch.tensor([point]))
        found.append(Condition("attack", "pgd", "linf", eps))
        ledger.record(found[-1])
    worst = [one.rows["absolute_error_channel_0"][0] for one in worst_cases(run_clean(subject), found)]
    assert worst == pytest.approx([0.1, 0.12])
