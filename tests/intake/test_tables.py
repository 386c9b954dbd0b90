"""Tables as people save them give the clean file's samples, or a message that names what is unclear."""

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from intake.kit import (
    CURVE,
    UNIT,
    attack,
    check,
    curve,
    linear,
    load,
    prove,
    samples,
    save_onnx,
    survivors,
    threshold,
    warned,
)
from openpyxl import Workbook
from pyarrow import parquet
from torch import nn

from proofmark.components.data import array_files, encoding, table_text
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models.stamp import stamp

CLEAN = "size,count,colour,label\n0.5,1200,red,yes\n1.25,3,blue,no\n-2.125,4,red,no\n"
X = [[0.5, 1200, 0, 1], [1.25, 3, 1, 0], [-2.125, 4, 0, 1]]
ROWS = [line.split(",") for line in CLEAN.splitlines()]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def read(text, name="t.csv", **settings):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / name, **{"target": "label"} | settings)

    return read


def assert_clean(data):
    assert samples(data).tolist() == X and data.y.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1\u00a0200").replace("-", "−"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Results, spring\n\n" + CLEAN,
        "Results,,,\n,,,\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.upper(),
        CLEAN.replace("4,red", "4,RED"),
        CLEAN.replace("4,red,no", "4,red.,no."),
        CLEAN.replace("4,red", "4,re\u0301d").replace("red", "r\u00e9d"),
        CLEAN.replace("no\n-", "no\nsize,count,colour,label\n-"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2], CLEAN.split(), strict=True)),
    ],
)
def test_respelt_files_give_the_clean_files_samples(table, text):
    assert_clean(table(text))


def test_parquet_and_excel_give_the_clean_files_samples(table, tmp_path):
    table(CLEAN)
    frame = pd.read_csv(tmp_path / "t.csv")
    frame.astype({"colour": "category"}).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    for name in ("t.parquet", "t.xlsx"):
        assert_clean(load(tmp_path / name, target="label"))


def test_a_named_index_of_a_parquet_file_is_its_first_column(tmp_path):
    for steps in ([2, 4, 6], [2, 4, 7]):
        pd.DataFrame({"step": steps, "a": [0.5, None, 1.5], "label": 0.5}).set_index("step").to_parquet(
            tmp_path / "t.parquet"
        )
        assert samples(load(tmp_path / "t.parquet", target="label")).T.tolist() == [steps, [0.5, 1, 1.5]]


@pytest.mark.parametrize("steps", [pd.RangeIndex(3, name="step"), pd.Index([2, 4, 7], name="step")])
def test_an_index_that_a_parquet_file_no_longer_holds_is_no_column(tmp_path, steps):
    whole = pa.Table.from_pandas(pd.DataFrame({"a": [0.5, 1.5, 2.5], "label": 0.5}, steps))
    parquet.write_table(whole.select(["a", "label"]).slice(1), tmp_path / "t.parquet")
    assert samples(load(tmp_path / "t.parquet", target="label")).tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize("mark", ".,")
def test_a_file_of_many_blocks_reads_as_pandas_reads_it(table, monkeypatch, mark):
    monkeypatch.setattr(table_text, "_BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(array_files, "_HELD_VALUES", 0)
    monkeypatch.setattr(encoding, "BATCH_VALUES", 100)
    random = np.random.default_rng(0)
    kind = random.choice(["a", "b;\nc"], 300, p=[0.9, 0.1])
    frame = pd.DataFrame({"x": random.normal(size=300), "kind": kind, "label": random.integers(2, size=300)})
    text = frame.to_csv(sep=";", decimal=mark, index=False)
    data = table(text)
    np.testing.assert_array_equal(samples(data), np.float32([frame["x"], kind == "a", kind != "a"]).T)
    assert data.y.tolist() == frame["label"].tolist()
    with pytest.raises(InputError, match=f"line {len(text.splitlines()) + 1}: 'oops'"):
        table(text + "oops;a;1\n")


def test_of_several_sheets_with_the_target_one_must_be_named(tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in ROWS:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_clean(load(tmp_path / "t.xlsx", target="label"))
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"data\.sheet"):
        load(tmp_path / "t.xlsx", target="label")
    assert_clean(load(tmp_path / "t.xlsx", target="label", sheet="Data"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;label\n1.234;0\n2.500;1\n", r"line 2: '1.234'.*data\.decimal"),
        ('a,label\n"1,234",0\n7,1\n', r"line 2: '1,234'.*data\.decimal"),
        (CLEAN.replace("1.25", "1.25 kg"), "line 3: '1.25 kg'.*not a plain number"),
        (CLEAN.replace("1200", "１２"), "not a plain number"),
        ("a,label\n10%,0\n25%,1\n", "not a plain number"),
        ("a,label\n5 Jan 2024,0\n6 Jan 2024,1\n", r"data\.drop"),
        (CLEAN.replace("blue,no", "blue,"), "line 3.*missing target"),
        (CLEAN.replace("blue,no", "blue"), "line 3 has 3 cell"),
        (CLEAN.replace("1.25", "1,25"), "line 3 has 5 cell"),
        (CLEAN.replace("blue", '"blue'), "not a readable table"),
        (CLEAN + "Total,1207,,\n", "totals"),
        (CLEAN.replace("count", "size"), "more than one column named 'size'"),
        (CLEAN.replace("label", "lable"), "Did you mean 'lable'"),
        (CLEAN.replace("red", "rød").encode("cp1252"), r"data\.encoding"),
        (CLEAN.encode("utf-16"), r"data\.encoding"),
    ],
)
def test_what_is_unclear_is_named(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_settings_settle_what_is_unclear(table):
    assert samples(table("a;label\n1.234;0\n2.500;1\n", decimal=",")).tolist() == [[1234], [2500]]
    assert_clean(table(CLEAN.encode("utf-16"), encoding="utf-16"))
    body = CLEAN.partition("\n")[2]
    with pytest.raises(InputError, match=r"data\.header"):
        table(body, target=3)
    assert_clean(table(body, target=3, header=False))


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=5), st.sampled_from([",", "."]))
def test_any_numbers_survive_either_decimal_mark(tmp_path_factory, values, mark):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame({"a": [0.5, *values], "b": 0.25}).to_csv(path, sep=";", decimal=mark, index=False)
    np.testing.assert_array_equal(samples(load(path, target="b"))[1:, 0], np.float32(values))


def test_missing_numbers_are_filled_dropped_or_refused(table):
    text = "a,b,label\n1,x,0\n?,,1\n3,x,0\n9,y,1\n"
    data = table(text)
    assert samples(data)[1].tolist() == [3, 1, 0, 0] and warned(data, "filled with the median, 3")
    assert table(text, missing="drop").position.tolist() == [0, 2, 3]
    with pytest.raises(InputError, match="line 3"):
        table(text, missing="refuse")


def test_a_test_file_takes_the_encoding_of_the_training_file(table, tmp_path):
    train = table(CLEAN)
    text = "label,colour,count,size\nyes,Red,,7\nyes,green,1,8\n"
    test = table(text, "test.csv", like=train)
    assert samples(test).tolist() == [[7, 4, 0, 1], [8, 1, 0, 0]] and test.y.tolist() == [1, 1]
    assert warned(test, "'green'")
    proto = onnx.load(save_onnx(nn.Linear(4, 2), (4,), tmp_path / "m.onnx"))
    stamp(proto, train)
    onnx.save(proto, tmp_path / "m.onnx")
    later = check(tmp_path / "m.onnx", tmp_path / "test.csv", target="label")[0].data
    assert samples(later).tolist() == samples(test).tolist() and later.y.tolist() == [1, 1]


def test_the_models_width_chooses_between_codes_and_one_hot(table, tmp_path):
    table(CLEAN)

    def read(width, **settings):
        model = save_onnx(nn.Linear(width, 2), (width,), tmp_path / "m.onnx")
        return samples(check(model, tmp_path / "t.csv", target="label", **settings)[0].data)

    assert read(4).tolist() == X
    assert read(3)[:, 2].tolist() == [1, 0, 1]
    assert read(3, categories={"colour": ["red", "blue"]})[:, 2].tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="3 with categories as codes and 4 one-hot"):
        read(5)


@pytest.mark.parametrize("order", ["cba", "bac", "bca"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_columns_in_another_order_than_the_models_are_refused(tmp_path, order, outputs):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=[*"abc"])
    score = frame @ [1, -2, 4]
    frame["y"] = score if outputs == 1 else (score < 0).astype(int)
    model = linear([[1, -2, 4], [0, 0, 0]][:outputs], [0] * outputs)
    frame[[*order, "y"]].to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"with a, b, c\. .*data\.features"):
        check(model, tmp_path / "t.csv", target="y")
    assert not check(model, tmp_path / "t.csv", target="y", features=[*"abc"])[1].warnings


def test_the_five_points_as_a_table(tmp_path):
    (tmp_path / "t.csv").write_text("x;site;y\n0,9;a;0\n0,7;a;0\n0,55;b;0\n0,2;b;1\n0,4;b;0\n")
    subject, _ = check(threshold(), tmp_path / "t.csv", UNIT, target="y", drop="site", groups="site")
    assert curve(subject) == CURVE and "".join(subject.data.groups["site"]) == "aabbb"


def test_a_scikit_learn_pipeline_gets_its_columns_by_name_and_its_text_as_it_knows_it(tmp_path):
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    random = np.random.default_rng(0)
    x = pd.DataFrame(
        {"age": random.integers(20, 60, 60).astype("f"), "job-kind": random.choice(["A", "b", "?"], 60)}
    )
    y = np.where((x["age"] > 40) ^ (x["job-kind"] == "b"), "rich", "poor")
    encoder = make_column_transformer((OneHotEncoder(), ["job-kind"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, GradientBoostingClassifier(n_estimators=5, random_state=0)).fit(x, y)
    onnx.save(to_onnx(pipeline, x[:1].astype({"job-kind": object})), tmp_path / "m.onnx")
    (tmp_path / "t.csv").write_text(x.assign(y=y).iloc[:, ::-1].to_csv(index=False).upper())
    subject, findings = check(tmp_path / "m.onnx", tmp_path / "t.csv", target="y")
    found = subject.model.scores(subject.data.batch(slice(None)).x).softmax(1)
    np.testing.assert_allclose(found, pipeline.predict_proba(x), atol=1e-6)
    assert subject.data.classes == ("poor", "rich") and not findings.warnings
    with pytest.raises(Unsupported, match="only scores"):
        subject.model.module()


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("classes", [2, 3])
def test_a_scikit_learn_network_can_be_attacked_and_verified(tmp_path, classes):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    y = np.arange(6) % classes
    x = 10 * y[:, None].astype(np.float32)
    network = MLPClassifier((4,), learning_rate_init=0.1, max_iter=60, random_state=0)
    onnx.save(to_onnx(make_pipeline(StandardScaler(), network).fit(x, y + 1), x[:1]), tmp_path / "m.onnx")
    subject, _ = check(tmp_path / "m.onnx", (x, y + 1))
    assert survivors(prove(subject, [0.5, 30])) == [6, 0]
    assert survivors(attack(subject, [30]))[0] < 6


def test_rows_without_a_header_as_series(table):
    data = table("2\t0.5\t0.25\t1\n1\t0.1\t0.2\t3\n", "t.tsv", target=0, kind="series")
    assert (data.kind, data.shape, data.classes, data.y.tolist()) == ("series", (1, 3), ("1", "2"), [1, 0])


def daily(days, spelling="%Y-%m-%d"):
    rows = (f'"{pd.Timestamp(2024, 3, day):{spelling}}",{day}.5\n' for day in days)
    return "day,label\n" + "".join(rows)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d %H:%M"]
)
def test_windows_follow_time_and_cross_no_gap(table, spelling):
    data = table(daily([16, 9, 10, 11, 12, 14, 15], spelling), time="day", window={"length": 2})
    assert samples(data).tolist() == [[[9.5, 10.5]], [[10.5, 11.5]], [[14.5, 15.5]]]
    assert data.y.tolist() == [[11.5], [12.5], [16.5]]


def test_day_or_month_first_is_not_guessed(table):
    text, settings = daily([1, 2, 3], "%d/%m/%Y"), {"time": "day", "window": {"length": 2}}
    with pytest.raises(InputError, match="day or the month first"):
        table(text, **settings)
    assert len(table(text, date_format="%d/%m/%Y", **settings)) == 1


def test_windows_stay_within_their_series(table):
    text = "step,unit,label\n" + "".join(f"{n},{unit},{unit}{n}.5\n" for n in range(3) for unit in (1, 2))
    with pytest.raises(InputError, match="same time"):
        table(text, time="step", window={"length": 2})
    data = table(text, time="step", keep_together="unit", window={"length": 2})
    assert samples(data).tolist() == [[[10.5, 11.5]], [[20.5, 21.5]]]


def test_a_split_of_windows_shares_no_target(table):
    settings = {"time": "day", "window": {"length": 2, "horizon": 3}}
    train, test = (table(daily(range(1, 25)), split={"take": side}, **settings) for side in ("train", "test"))
    assert train.y.max() < test.y.min() and test.y.shape == (4, 3)


def test_a_window_that_is_labelled_by_its_last_row_does_not_see_its_label(table):
    data = table("a,label\n1,no\n2,no\n3,yes\n", window={"length": 2, "horizon": 0})
    assert samples(data).tolist() == [[[1, 2]], [[2, 3]]] and data.y.tolist() == [0, 1]
