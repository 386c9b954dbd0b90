from functools import partial
from itertools import combinations
from random import Random
from string import ascii_lowercase

import numpy as np
import pytest
import torch
from opened import attacked, opened
from text_models import LABELS, SENTENCES, keywords

from proofmark.components.assessment.clean import run_clean
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.data.sentences import decode, encode
from proofmark.components.errors import InputError
from proofmark.components.threat import Domain
from proofmark.components.threats import threat_for


def search(model, sentences, labels, eps=(1, 2, 3), **settings):
    return attacked(model, (sentences, labels), {"method": "typo_search", "eps": eps, **settings})


def one_edit_from(sentence, alphabet=ascii_lowercase + " "):
    for place in range(len(sentence) + 1):
        head, tail = sentence[:place], sentence[place:]
        yield from (head + tail[1:], head + tail[:2][::-1] + tail[2:])
        yield from (head + letter + rest for letter in alphabet for rest in (tail, tail[1:]))


def test_the_fewest_typos_are_found_and_the_examples_replay():
    conditions = search(keywords, SENTENCES, LABELS, eps=[0, 1, 2, 3])
    assert conditions[-1].rows["distance"].tolist() == [1, 2, 3, 1, 0]
    assert [int(one.rows["correct"].sum()) for one in conditions] == [4, 2, 1, 0]
    for position, example in conditions[1].examples.items():
        (sentence,) = decode(example[None])
        assert sentence in set(one_edit_from(SENTENCES[position]))
        assert keywords([sentence]).argmax() != LABELS[position]


def fewest_to_spoil(values, needed):
    """A typo spoils one word, or two neighbours by closing their gap."""
    reaches = [{place, place + 1} & set(range(len(values))) for place in range(-1, len(values))]
    reaches += [{place} for place in range(len(values))]
    for count in range(4):
        for chosen in combinations(reaches, count):
            if sum(values[place] for place in set().union(*chosen)) > needed:
                return count
    return np.inf


def test_the_default_effort_is_exact_on_random_keyword_models():
    random = Random(0)
    weights = {"alpha": 1, "bravo": 2, "charlie": 3, "foxtrot": 5, "juliett": 8}
    words = [random.choices([*weights, "the", "of"], k=random.randint(2, 12)) for _ in range(60)]
    found = search(partial(keywords, weights=weights, bias=-4.5), [*map(" ".join, words)], [1] * 60)
    values = [[weights.get(word, 0) for word in each] for each in words]
    exact = [fewest_to_spoil(each, sum(each) - 4.5) for each in values]
    assert found[-1].rows["distance"].tolist() == exact
    assert {1, 2, 3, np.inf} <= set(exact)


def test_it_gives_up_the_best_first_typo_for_the_best_pair():
    model = partial(keywords, weights={"one": 1, "two": 2}, bias=-0.5)
    assert search(model, ["one two two one"], [1])[-1].rows["distance"].tolist() == [2]


def test_with_enough_tries_every_single_edit_is_tried():
    sentences = ["a bat", "goo day", "finer", "so so", "abad", "great  awful", "x"]
    model = partial(keywords, bias=0.5)
    labels = model(sentences).argmax(1)
    exact = [
        (model(list(one_edit_from(each))).argmax(1) == label).all()
        for each, label in zip(sentences, labels, strict=True)
    ]
    assert search(model, sentences, labels, eps=1, tries=1000)[0].rows["correct"].tolist() == exact
    assert 0 < sum(exact) < len(exact)


def test_that_also_holds_for_the_last_word_of_a_long_sentence():
    asked, sentence = set(), "so " * 24 + "unmistakable"

    def listening(sentences):
        asked.update(sentences)
        return keywords(sentences, bias=9)

    search(listening, [sentence], [1], eps=1, tries=1000)
    assert asked == set(one_edit_from(sentence))


def test_the_judge_counts_edits_as_a_search_over_them_does():
    reached, frontier = {"abc": 0}, {"abc"}
    for edits in (1, 2, 3):
        frontier = {near for each in frontier for near in one_edit_from(each, "abcé")} - set(reached)
        reached |= dict.fromkeys(frontier, edits)
    x, points = (torch.from_numpy(encode(each, 8)) for each in (["abc"] * len(reached), list(reached)))
    threat = threat_for("edits", 2, Domain())
    assert threat.distance(x, points).tolist() == list(reached.values())
    assert threat.admits(x, points).tolist() == [edits <= 2 for edits in reached.values()]


def test_the_judge_refuses_a_breaking_sentence_beyond_the_budget():
    _, subject, _ = opened(keywords, (["good good"] * 2, [1, 1]))
    batch = subject.data.batch(slice(2))
    proposals = torch.from_numpy(encode(["goodgood", "god god"], subject.data.shape[0]))
    ruling = subject.judge.rule(threat_for("edits", 1, Domain()), batch.x, batch.y, proposals)
    assert ruling.broken.tolist() == ruling.admitted.tolist() == [True, False]


def test_a_sample_is_searched_alike_in_any_company_and_no_query_repeats():
    asked = []

    def listening(sentences):
        asked.extend(sentences)
        return keywords(sentences)

    together = search(keywords, SENTENCES, LABELS)[-1].examples[2]
    alone = search(listening, SENTENCES[2:3], LABELS[2:3])[-1].examples[0]
    assert decode(together[None]) == decode(alone[None])
    typos = [each for each in asked if each not in (SENTENCES[2], *decode(alone[None]))]
    assert len(set(typos)) == len(typos) > 100


def test_targets_worst_cases_and_blindness():
    def three(sentences):
        return np.array(
            [[0.5, each.split().count("good"), 2 * each.split().count("goo")] for each in sentences]
        )

    (aimed,) = search(three, ["very good"], [1], eps=1, target=2, tries=100)
    assert aimed.rows["reached_target"].all() and decode(aimed.examples[0][None])[0].split()[1] == "goo"
    clean = run_clean(opened(keywords, (SENTENCES, LABELS))[1])
    worst = worst_cases(clean, search(keywords, SENTENCES, LABELS))
    assert [(one.norm, int(one.rows["correct"].sum())) for one in worst] == [("edits", n) for n in (2, 1, 0)]
    assert (
        "blind" in search(lambda each: np.tile([0, 3.0], (len(each), 1)), ["", "日本語"], [1, 1])[-1].notes[0]
    )


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"method": "typo_search", "eps": 0.5}, "whole numbers"),
        ({"method": "typo_search", "eps": 1, "norm": "linf"}, "edits"),
        ({"method": "pgd", "eps": 1, "norm": "edits"}, "linf"),
    ],
)
def test_bad_settings(attack, message):
    with pytest.raises(InputError, match=message):
        attacked(keywords, (SENTENCES, LABELS), attack)
