"""Shards give what one sweep over all the data gives, however they are grouped and stored."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import subject_for, threshold, total

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.sweep import cpu_batch, sweep_attack
from proofmark.components.condition import MAX_EXAMPLES, Condition
from proofmark.components.constraints import Constraints
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.progress import portion, progress, shown_on
from proofmark.components.shards.joining import inner, join
from proofmark.components.shards.packing import conditions_from_files, conditions_to_files, unzipped, zipped
from proofmark.conf.jobs.job import Desk
from proofmark.conf.jobs.sweeps import AttackShard, PerturbationShard
from proofmark.conf.spec import Spec


@pytest.fixture(autouse=True)
def smaller_batches(monkeypatch):
    monkeypatch.setattr("proofmark.components.attacks.sweep._MOST", 4096)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert (type(one), one.level, one.alpha, one.notes) == (
            type(other),
            other.level,
            other.alpha,
            other.notes,
        )
        pd.testing.assert_frame_equal(one.rows, other.rows, check_exact=True)
        assert list(one.examples) == list(other.examples)
        assert np.array_equal(list(one.examples.values()), list(other.examples.values()))
        np.testing.assert_equal(one.arrays, other.arrays)
        assert_same(list(inner(one).values()), list(inner(other).values()))


def stored(conditions):
    return conditions_from_files(unzipped(zipped(conditions_to_files(conditions))))


def apart(shards, subject):
    """Each on a desk of its own and last first, as separate workers might."""
    done = [stored(one.run(Desk(Spec(), {"subject": subject}, None), None)) for one in reversed(shards)]
    return join(reversed(done))


def points(count):
    return np.random.default_rng(0).random((count, 2))


def method(family, name, **values):
    return family.named(name).model_validate(values)


@pytest.mark.parametrize(("name", "norm", "eps"), [("pgd", "linf", [0.05, 0.3]), ("deepfool", "l2", [0.1])])
def test_an_attacks_shards_are_the_whole_sweep(name, norm, eps, monkeypatch):
    monkeypatch.setattr("proofmark.components.attacks.sweep._BATCH_BYTES", 6000)
    subject, attack = subject_for(total, points(5000)), method(Attack, name, norm=norm, eps=eps, steps=2)
    whole = sweep_attack(attack, subject, Constraints().domain(subject.data), 0)
    small, large = (AttackShard.of(attack, subject, for_gpu) for for_gpu in (False, True))
    assert len(small) > len(large) > 1
    assert_same(apart(small, subject), whole)
    assert_same(apart(large, subject), whole)
    assert len((whole[-1].beyond or whole[-1]).examples) == MAX_EXAMPLES


def test_batches_are_even_count_together_and_draw_differently():
    attack = method(Attack, "pgd", eps=0.2, steps=1)
    assert [cpu_batch(attack, subject_for(total, points(n))) for n in (7, 4096, 4098, 9000)] == [
        7,
        4096,
        2049,
        2250,
    ]
    flat = subject_for(lambda x: threshold(0 * x[:, :1] + 1), points(5000))
    (condition,) = apart(AttackShard.of(attack, flat, False), flat)
    assert "The gradient was zero or NaN for 5000 of 5000 samples." in condition.notes
    alike = subject_for(threshold, np.full((5000, 1), 0.6))
    attack = method(Attack, "pgd", eps=0.11, steps=1, step_size=0.01)
    correct = apart(AttackShard.of(attack, alike, False), alike)[0].rows["correct"].to_numpy()
    assert (correct[:2500] != correct[2500:]).any()


def test_a_perturbations_shards_are_the_whole_sweep():
    subject = subject_for(total, points(9000))
    noise = method(Perturbation, "gaussian_noise", levels=[0, 0.2], repeats=2)
    shards = PerturbationShard.of(noise, subject)
    assert len(shards) == 3
    assert_same(apart(shards, subject), sweep_perturbation(noise, subject, 0))


@pytest.mark.parametrize(("last", "notes"), [(0, 1), (1, 0)])
def test_a_level_tests_nothing_only_if_it_changes_no_shard(last, notes):
    x = np.zeros((4100, 1, 2, 2))
    x[-1, 0, 0, 0] = last
    subject = subject_for(lambda x: total(x.flatten(1)), x)
    shards = PerturbationShard.of(method(Perturbation, "contrast", levels=0.5), subject)
    assert len(apart(shards, subject)[0].warnings) == notes


def test_a_random_torch_model_answers_alike_wherever_its_shard_runs():
    subject = subject_for(lambda x: total(x + torch.randn_like(x)), points(50), np.zeros(50), random=True)
    shards = PerturbationShard.of(method(Perturbation, "gaussian_noise", levels=0.1), subject)
    assert_same(apart(shards, subject), apart(shards, subject))


@settings(max_examples=12)
@given(st.lists(st.integers(1, 700), min_size=1, max_size=4), st.sampled_from(["attack", "certificate"]))
def test_any_cut_joins_to_the_same_condition(sizes, kind):
    def made(rows):
        condition = Condition(kind, "any", level=np.float64(0.5), seconds=len(rows), alpha=0.01)
        cells = np.empty(len(rows), object)
        for at, row in enumerate(rows):
            cells[at] = np.arange(row % 3, dtype=np.float32)
        words, odd = np.where(rows % 2, "open", "proven"), (rows % 2).sum()
        condition.add_rows(
            rows, {"verdict": words, "distance": np.where(rows % 5, 1.0, np.inf), "boxes": cells}
        )
        condition.add_examples(rows, np.float32(rows[:, None]))
        condition.arrays = {"index": rows}
        condition.notes = ["Always.", f"{odd} of {len(rows)} samples are open."][: 1 + bool(odd)]
        return [condition]

    rows = np.arange(sum(sizes))
    joined, whole = join(stored(made(part)) for part in np.split(rows, np.cumsum(sizes)[:-1])), made(rows)
    cells = [[cell.tolist() for cell in one[0].rows.pop("boxes")] for one in (joined, whole)]
    assert_same(joined, whole)
    assert cells[0] == cells[1] and joined[0].seconds == len(rows)


def test_a_shards_own_bar_moves_the_whole_one():
    shares, shown = [], []
    with (
        shown_on(lambda name: shown.append(name) or nullcontext(shares.append)),
        progress("whole", 40) as advance,
    ):
        with portion(advance, 10), progress("shard", 4) as step:
            step(1)
        with portion(advance, 30):
            pass
    assert shown == ["whole"] and shares == [2.5 / 40, 7.5 / 40, 30 / 40]
