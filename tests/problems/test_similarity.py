import numpy as np
import pytest
import torch
from opened import attacked, opened
from sklearn.metrics import pairwise_distances
from tiny_problems import clusters
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure
from proofmark.components.errors import InputError


def figures(condition):
    return {
        one.metric: one.value for one in measure(condition, ("recall_at_1", "recall_at_5", "rank_change"))
    }


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("limit", [None, 10])
def test_ranks_agree_with_scikit_learn(distance, limit):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(40, 3)).astype(np.float32), random.integers(0, 6, 40)
    _, subject, _ = opened(
        nn.Identity(), (x, y), problem="similarity", model={"distance": distance}, data={"limit": limit}
    )
    neighbours = pairwise_distances(x, metric=distance).argsort(1)[:limit, 1:]
    rank, clean = 1 + (y[neighbours] == y[:limit, None]).argmax(1), run_clean(subject)
    assert clean.rows["rank"].tolist() == rank.tolist()
    assert figures(clean) == pytest.approx(
        {"recall_at_1": (rank == 1).mean(), "recall_at_5": (rank <= 5).mean(), "rank_change": 0}
    )


@pytest.mark.parametrize("method", ["pgd", "strong", "square"])
def test_the_exact_worst_rank_on_a_line(method, tmp_path):
    def saved(name, places, labels):
        np.savez(tmp_path / name, x=np.c_[places, np.zeros(len(places))].astype(np.float32), y=labels)
        return str(tmp_path / name)

    data = {
        "path": saved("queries.npz", [0.1], ["a"]),
        "gallery": saved("gallery.npz", [0, 1, 2, 3], list("abbb")),
    }
    attack = {"method": method, "eps": [0.39, 0.41, 0.91, 1.41]} | (
        {"queries": 20} if method == "square" else {}
    )
    found = attacked(nn.Identity(), None, attack, data=data, model={"distance": "euclidean"})
    assert [figures(one)["rank_change"] for one in found] == [0, 1, 2, 3]
    assert [figures(one)["recall_at_1"] for one in found] == [1, 0, 0, 0]


def test_a_constant_embedder_finds_nothing():
    _, data = clusters()
    _, subject, _ = opened(lambda x: np.ones((len(x), 4)), data, problem="similarity")
    assert figures(run_clean(subject))["recall_at_1"] == 0


def test_without_labels_the_clean_neighbour_is_the_match():
    network, (x, _) = clusters()
    _, subject, findings = opened(network, x, problem="similarity")
    assert figures(run_clean(subject))["recall_at_1"] == 1 and "stability" in findings.warnings[0]


def test_the_neighbours_are_shown():
    network, data = clusters()
    _, subject, _ = opened(network, data, problem="similarity")
    batch = subject.data.batch(slice(1))
    answer, truth = subject.problem.depict(subject.judge.outputs(batch.x)[0], batch.y[0], subject.data)
    assert [(one.label, one.matches) for one in answer.neighbours] == [(truth.caption, True)] * 3
    assert not any(torch.equal(torch.from_numpy(one.x), batch.x[0]) for one in answer.neighbours)


@pytest.mark.parametrize(
    ("y", "message"), [(np.arange(12), "No query has a match"), (np.zeros(12, int), "same label")]
)
def test_labels_that_test_nothing_are_refused(y, message):
    network, (x, _) = clusters()
    with pytest.raises(InputError, match=message):
        opened(network, (x, y), problem="similarity")
