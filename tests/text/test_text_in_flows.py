"""Text and forecasts through the whole of `evaluate`, then `replay` and `compare`."""

import numpy as np
import pandas as pd
import pytest
from evidence_kit import linear_model
from text_models import LABELS, SENTENCES, keywords

import proofmark
from proofmark.flows.compare import compare
from proofmark.flows.replay import replay

pytestmark = pytest.mark.xdist_group("flows")


def test_text_is_measured_by_subgroup_judged_shown_and_compared(tmp_path):
    sentences = ["a good <b>film</b>", *SENTENCES[1:]]
    pd.DataFrame({"review": sentences, "label": LABELS, "shop": list("aabbb")}).to_csv(
        tmp_path / "a.csv", index=False
    )
    spec = {
        "data": {"path": tmp_path / "a.csv", "target": "label", "groups": "shop"},
        "attacks": [{"method": "typo_search", "eps": 1}],
        "perturbations": [{"method": "casing", "levels": 1}],
        "requirements": [
            {"norm": "edits", "level": 1, "at_least": 0.95},
            {"metric": "stability", "method": "casing", "at_least": 0.1},
        ],
    }
    result = proofmark.evaluate(spec, tmp_path / "run", model=keywords)
    figures = {(one.method, one.metric, *one.group): one for one in result.figures}
    assert [
        figures[key].value
        for key in [("worst", "accuracy"), ("casing", "stability"), ("worst", "accuracy", "a")]
    ] == [0.4, 0.6, 0.5]
    assert [one.verdict for one in result.requirements] == ["does not meet", "meets"]
    examples = np.load(result.folder / figures["worst", "accuracy"].examples)
    assert (keywords(examples["text"]).argmax(1) != np.array(LABELS)[examples["index"]]).all()
    assert "<b>film" not in (result.folder / "report.html").read_text(encoding="utf-8")
    other = proofmark.evaluate(spec, tmp_path / "other", model=lambda each: keywords(map(str.lower, each)))
    compare([result.folder, other.folder], tmp_path / "ranking", (), False)
    assert "casing" in next((tmp_path / "ranking").glob("*.html")).read_text(encoding="utf-8")


def test_a_forecast_is_judged_by_horizon_and_replays(tmp_path):
    pd.DataFrame({"level": np.arange(600) + 0.5}).to_csv(tmp_path / "a.csv", index=False)
    spec = {
        "model": {"path": linear_model(tmp_path / "last.onnx", [[0, 0], [1, 1]], [0, 0], (1, 2))},
        "data": {"path": tmp_path / "a.csv", "target": "level", "window": {"length": 2, "horizon": 2}},
        "attacks": [{"method": "fgsm", "eps": 0.25}],
        "requirements": [
            {"metric": "mae", "level": 0.25, "by": "horizon", "group": step, "at_most": 1.75}
            for step in (1, 2)
        ],
    }
    result = proofmark.evaluate(spec, tmp_path / "run")
    assert [(one.value, one.verdict) for one in result.requirements] == [
        (1.25, "meets"),
        (2.25, "does not meet"),
    ]
    assert replay(result.folder).passed
