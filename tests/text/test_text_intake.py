import csv

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from opened import opened
from text_models import LABELS, SENTENCES, keywords, save_transformer

from proofmark.components.data.sentences import decode
from proofmark.components.errors import InputError

AWKWARD = ['"good" , he said', 'an "odd" one', '"never closed', "a, b; c | d", 'now closed"', "naïve 😀 日本"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_transformer(tmp_path_factory.mktemp("bert"), id2label={0: "negative", 1: "positive"})


def sentences_of(subject):
    return decode(subject.data.batch(slice(None)).x)


def read(path, **settings):
    return sentences_of(opened(keywords, data={"path": path, **settings})[1])


@pytest.mark.parametrize("sentences", [AWKWARD, ['"never closed', 'now closed"']])
def test_quotes_in_a_corpus_are_text(tmp_path, sentences):
    path = tmp_path / "corpus.tsv"
    path.write_text("label\tsentence\n" + "".join(f"1\t{each}\n" for each in sentences))
    assert read(path, target="label") == sentences


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_files(tmp_path, delimiter, quoting):
    sentences = [*AWKWARD, "two\nlines and\ta tab"]
    table = pd.DataFrame({"id": range(7), "review": sentences, "shop": "a", "label": 1})
    table.to_csv(tmp_path / "a.csv", sep=delimiter, quoting=quoting, index=False)
    assert read(tmp_path / "a.csv", target="label", kind="text") == sentences


def test_quotes_in_a_single_column_are_text(tmp_path):
    sentences = ['"good" film', '"never closed', 'a 5" screen']
    (path := tmp_path / "a.csv").write_text("\n".join(["review", *sentences]))
    assert read(path, text="review") == sentences


def test_a_list_of_sentences_loses_no_line(tmp_path):
    (path := tmp_path / "lines.txt").write_text("\n".join(AWKWARD))
    with pytest.raises(InputError, match=r"data\.header"):
        read(path, kind="text")
    assert read(path, kind="text", header=False) == AWKWARD


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("label,a,b\n1,x y,z w\n0,y x,w z\n", {"kind": "text"}, "Each of a, b may hold"),
        ("label,a\n1,2\n0,3\n", {"kind": "text"}, "No column holds"),
        ("label,a\n1,x y\n0,\n", {"text": "a"}, "line 3: '' in the column 'a' is an empty sentence"),
        ("label,a\n1,x y\n0,z\n", {"text": "label"}, "both the target and the text"),
        (f"label,a\n1,{'x ' * 10_001}x\n", {"text": "a"}, "characters in sample 0"),
    ],
    ids=range(5),
)
def test_bad_tables(tmp_path, content, settings, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", target="label", **settings)


def test_a_folder_answers_as_transformers_does_one_by_one(bert, tmp_path):
    from transformers import pipeline

    sentences = [*SENTENCES, *AWKWARD, "A GOOD film", "good " * 200]
    labels = ["positive", "negative", *["positive"] * 11]
    pd.DataFrame({"text": sentences, "label": labels}).to_parquet(tmp_path / "a.parquet")
    _, subject, findings = opened(
        model={"path": bert}, data={"path": tmp_path / "a.parquet", "target": "label"}
    )
    theirs = pipeline("text-classification", str(bert), device="cpu")
    alone = [
        theirs.tokenizer(each, truncation=True, max_length=62, return_tensors="pt") for each in sentences
    ]
    expected = torch.cat([theirs.model(**each).logits for each in alone]).detach()
    for each in (subject, opened(theirs, (sentences, labels))[1]):
        torch.testing.assert_close(
            each.model.scores(each.data.batch(slice(None)).x), expected, atol=1e-4, rtol=0
        )
        assert each.data.y[:2].tolist() == [1, 0]
    assert findings.facts["Data"] == "text" and "Input range" not in findings.facts
    assert {"tokenizer.json", "model.safetensors"} <= {file.name for file in subject.model.files}


def test_functions_may_give_probabilities_or_one_logit():
    def logit(sentences):
        return keywords(sentences)[:, 1] / 3

    for function in (logit, lambda each: 1 / (1 + np.exp(-logit(each)))):
        subject = opened(function, (pd.Series(["good", "fine"] * 2 + ["bad"]), pd.Series([1, 1, 1, 1, 0])))[1]
        batch = subject.data.batch(slice(None))
        assert subject.problem.correct(subject.model.scores(batch.x), batch.y).all()


def test_onnx_with_a_text_input(tmp_path):
    keys = {"keys_strings": ["so good"], "values_floats": [3.0], "default_float": -3.0}
    graph = helper.make_graph(
        [helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **keys)],
        "lookup",
        [helper.make_tensor_value_info("x", TensorProto.STRING, [None, 1])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 2)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "a.onnx")
    subject = opened(None, (["so good", "so bad"], [1, 0]), model={"path": tmp_path / "a.onnx"})[1]
    assert subject.model.scores(subject.data.batch(slice(2)).x)[:, 1].tolist() == [3, -3]


def test_mismatches(bert):
    text = (SENTENCES, LABELS)
    for model, data, content, message in [
        (torch.nn.Linear(2, 2), text, {}, "takes numbers"),
        (None, (np.ones((4, 3)), [0, 1, 0, 1]), {"model": {"path": bert}}, "takes text"),
        (lambda each: [{"label": "x"} for _ in each], text, {}, "a row of scores for each"),
        (keywords, text, {"model": {"normalize": {"mean": 1}}}, "is for numbers"),
        (keywords, (["a", None], [0, 1]), {}, "Sample 1 is None"),
        (keywords, (SENTENCES, [0]), {}, "5 sentences"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(model, data, **content)
