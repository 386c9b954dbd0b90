import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opened import opened
from rapidfuzz.distance import DamerauLevenshtein
from text_models import LABELS, SENTENCES, keywords

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure
from proofmark.components.assessment.stability import mark_stability
from proofmark.components.data.sentences import decode
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.phrases import DISTRACTORS
from proofmark.components.perturbations.sweep import bind, sweep_perturbation
from proofmark.conf.suite import with_default_suite

NAMES = ["casing", "distractors", "homophones", "ocr_errors", "spacing", "typos"]
TEN = "I see their two new films make a great night"


def disturbed(name, level, sentences, /, rows=slice(None), **settings):
    subject = opened(keywords, sentences)[1]
    method = Perturbation.named(name)(levels=level, **settings)
    return decode(bind(method, subject, 0)(subject.data.batch(rows), level))


def changed(sentence):
    return {pair for pair in zip(TEN.split(), sentence.split(), strict=True) if pair[0] != pair[1]}


def test_typos_make_one_edit_in_their_share_of_the_words():
    for fewer, more in zip(*(disturbed("typos", level, [TEN] * 50) for level in (0.2, 0.7)), strict=True):
        assert (len(changed(fewer)), len(changed(more))) == (2, 7) and changed(fewer) < changed(more)
        assert {DamerauLevenshtein.distance(*pair) for pair in changed(more)} == {1}


def test_short_sentences_get_their_share_on_average():
    assert np.mean([each != "word" for each in disturbed("typos", 0.1, ["word"] * 2000)]) == pytest.approx(
        0.1, 0.2
    )


def test_known_answers():
    assert set(disturbed("ocr_errors", 1, ["rn ? 8"] * 50)) == {"m ? B", "ru ? B", "rri ? B"}
    assert disturbed("homophones", 1, ["See ONE film, it’s whole."]) == ["Sea WON film, its hole."]
    assert set(disturbed("casing", 1, ["ab 1"] * 30)) == {"AB 1", "Ab 1"}
    assert set(disturbed("spacing", 1, ["ab c"] * 30)) == {"abc", "ab  c", "a b c"}
    assert set(disturbed("distractors", 1, ["x"] * 30, sentences="Ja.")) == {"x Ja.", "Ja. x"}
    (longer,) = disturbed("distractors", 5, [TEN])
    assert TEN in longer and sum(each in longer for each in DISTRACTORS) == 5


@pytest.mark.parametrize("name", NAMES)
def test_each_changes_something_and_ignores_the_batch(name):
    whole = disturbed(name, 1, [TEN] * 6)
    assert TEN not in whole and len(set(whole)) > 1
    assert disturbed(name, 1, [TEN] * 6, slice(4, 6)) == whole[4:]
    assert disturbed(name, 0, [TEN]) == [TEN]


@given(st.text(st.characters(min_codepoint=1), max_size=40), st.sampled_from(NAMES))
def test_any_text_survives(sentence, name):
    assert disturbed(name, 0, [sentence]) == [sentence]
    (made,) = disturbed(name, 1, [sentence])
    assert len(made) >= len(sentence) // 2
    if name == "spacing":
        assert made.replace(" ", "") == sentence.replace(" ", "")


def test_stability_counts_unchanged_answers_whether_right_or_wrong():
    _, subject, _ = opened(keywords, (SENTENCES, LABELS))
    clean = run_clean(subject)
    (shouted,) = sweep_perturbation(Perturbation.named("casing")(levels=1, repeats=2), subject, 0)
    mark_stability(clean, [clean, shouted])
    figures = [
        {one.metric: one.value for one in measure(each, subject.problem.metrics)} for each in (clean, shouted)
    ]
    assert figures == [{"accuracy": 0.8, "stability": 1}, {"accuracy": 0.4, "stability": 0.6}]


def test_the_default_suite():
    spec = with_default_suite(*opened(keywords, (SENTENCES, LABELS))[:2])
    assert [one.method for one in spec.sweeps] == ["typo_search", *NAMES]
