"""Arrays, torch datasets, and how their samples are chosen."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from intake.kit import FIVE, check, load, samples, save_onnx
from torch import nn
from torch.utils.data import TensorDataset

from proofmark.components.data.sampling import sample, split
from proofmark.components.errors import InputError

X = np.random.default_rng(0).integers(0, 256, (100, 5, 6, 3), np.uint8)
Y = np.arange(100) % 3
EXPECTED = X.transpose(0, 3, 1, 2) / np.float32(255)


@pytest.fixture(scope="module")
def every_form(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    np.savez(folder / "a.npz", x=X[:30], y=Y[:30])
    np.savez_compressed(folder / "b.npz", x=np.asfortranarray(X[30:]), y=Y[30:])
    np.save(folder / "x.npy", EXPECTED.astype(">f8"))
    np.save(folder / "y.npy", Y)
    return [
        load([folder / "a.npz", folder / "b.npz"]),
        load(folder / "x.npy", labels=folder / "y.npy"),
        load((torch.tensor(X), Y.tolist())),
        load(TensorDataset(torch.tensor(EXPECTED), torch.tensor(Y))),
    ]


@given(st.lists(st.integers(0, 99), min_size=1, max_size=70))
def test_any_rows_of_any_form_are_the_same(every_form, rows):
    for data in every_form:
        batch = data.batch(np.array(rows))
        assert batch.x.dtype == torch.float32 and batch.y.tolist() == Y[rows].tolist()
        np.testing.assert_array_equal(batch.x, EXPECTED[rows])


def test_a_dataset_with_a_random_transform_is_drawn_once():
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            return torch.rand(2), index % 2

    data = load(Noisy(), limit=6)
    assert len(data) == 6 and (samples(data) == samples(data)).all()


def test_memory_does_not_grow_with_a_compressed_file(tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((2000, 100, 100, 3), np.uint8), y=np.arange(2000) % 2)
    tracemalloc.start()
    count = sum(len(batch.x) for batch in load(tmp_path / "d.npz").batches(16))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000 and peak < 10e6


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "labels": Y}, "no array 'x'.*images"),
        ({"x": X, "labels": Y}, "no 'y'"),
        ({"x": X, "y": Y[:5]}, "100 samples"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": np.array([[1.0], [np.nan]]), "y": Y[:2]}, "Sample 1 holds NaN"),
        ({"x": X, "y": np.where(Y, Y, np.nan)}, "not a finite number"),
        ({"x": X, "y": X[:, 1:, 2:, 0]}, "Each label has shape"),
        ({"x": X}, "Training needs labels"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "d.npz")


def test_damaged_files_are_named(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    np.save(tmp_path / "d.npy", X)
    content = (tmp_path / "d.npz").read_bytes()
    for damaged in (content[:5000], content[:5000] + b"flipped" + content[5007:]):
        (tmp_path / "d.npz").write_bytes(damaged)
        with pytest.raises(InputError, match=r"not a readable \.npz"):
            load(tmp_path / "d.npz")
    (tmp_path / "d.npy").write_bytes((tmp_path / "d.npy").read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        load(tmp_path / "d.npy")


@pytest.mark.parametrize("taken", [(2, 7), (7, 2)])
def test_a_series_reaches_the_model_in_its_own_layout(tmp_path, taken):
    x, network = torch.rand(4, 7, 2), nn.Sequential(nn.Linear(taken[1], 3), nn.Flatten())
    for model in (network, save_onnx(network, taken, tmp_path / "m.onnx")):
        subject, _ = check(model, (x, Y[:4]))
        assert (subject.data.kind, subject.data.shape, subject.data.input_range) == ("series", (2, 7), None)
        expected = network(x if taken == (7, 2) else x.mT)
        torch.testing.assert_close(subject.model.scores(subject.data.batch(slice(4)).x), expected)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.floats(0.05, 0.95), st.integers(0, 9))
def test_a_stratified_split_is_a_repeatable_partition_in_proportion(labels, share, seed):
    y = np.array([0, 1, *labels])
    data = load((np.zeros((len(y), 1)), y))
    rest, held = split(data, share, seed)
    assert sorted([*rest.position, *held.position]) == list(range(len(y)))
    assert held.position.tolist() == split(data, share, seed)[1].position.tolist()
    fair = np.bincount(y, minlength=4) * len(held) / len(y)
    assert (np.abs(np.bincount(held.y, minlength=4) - fair) <= 1).all()


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    path = tmp_path_factory.mktemp("visits") / "d.npz"
    np.savez(path, x=X, y=Y, patient=np.arange(100) % 7, day=np.arange(100)[::-1] // 3)
    return path


@given(st.floats(0.05, 0.95), st.integers(0, 9))
def test_splits_by_group_and_time_do_not_leak(visits, share, seed):
    rest, held = split(load(visits, keep_together="patient"), share, seed)
    assert not set(rest.position % 7) & set(held.position % 7) and len(rest) + len(held) == 100
    rest, held = split(load(visits, time="day"), share, seed)
    assert (99 - rest.position).max() // 3 < (99 - held.position).min() // 3


def test_sampling_by_class_group_and_time(visits):
    assert np.bincount(sample(load(visits), 30, "class", 0).y).tolist() == [10, 10, 10]
    assert len(set(load(visits, sample=30, sample_by="group", keep_together="patient").position % 7)) == 2
    assert (np.diff(load(visits, sample=5, sample_by="time", time="day").position) > 20).all()
    assert load(visits, limit=3).position.tolist() == [0, 1, 2]


def test_one_file_serves_as_both_sets_whatever_the_runs_seed(visits):
    train = load(visits, split={"take": "train"}, seed=1)
    test = load(visits, split={"take": "test"}, seed=2, like=train)
    assert (len(train), len(test), len({*train.position, *test.position})) == (80, 20, 100)
    assert not test.warnings


def test_a_test_set_takes_the_training_sets_classes_and_shape():
    train = load((X[:3], np.array(["c", "a", "b"])))
    assert load((X[:1], np.array(["c"])), like=train).y.tolist() == [2]
    with pytest.raises(InputError, match="'d' is not one of"):
        load((X[:1], np.array(["d"])), like=train)
    with pytest.raises(InputError, match="differ from the training samples"):
        load((X[:1, 1:], np.array(["c"])), like=train)


def test_without_a_model_the_labels_decide_the_problem():
    x = np.zeros((30, 2))
    assert load(FIVE).classes == ("0", "1")
    assert load((x, np.arange(30) * 7)).y.dtype == np.float32
    with pytest.raises(InputError, match="classes or values"):
        load((x, np.arange(30)))
