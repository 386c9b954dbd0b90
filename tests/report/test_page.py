"""One file that holds any name, any size of run and any width of screen."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_models import subject_for, total
from report_kit import Page, measured, text

from proofmark.components.data.dataset import Feature
from proofmark.components.reporting.charts import Axis, Chart, Line
from proofmark.components.reporting.hashes import InputHash
from proofmark.components.reporting.material import Material, Plan
from proofmark.components.reporting.result import Result
from proofmark.components.studies.study import Outcome, Plot

ODD = '=1+1"><u>{{7*7}}</title></svg><script>'


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    x, long = np.random.default_rng(0).uniform(0, 0.5, (80, 2)), "W" * 300
    subject = subject_for(
        total,
        x,
        classes=(ODD, long),
        features=(Feature(ODD, ODD), Feature(long, long)),
        groups={ODD: np.array([ODD, long] * 40)},
    )
    material = measured(
        tmp_path_factory.mktemp("odd"),
        subject,
        name=ODD,
        attacks=[{"method": "fgsm", "eps": [0.02, 0.1]}],
        perturbations=[{"method": "noise", "name": ODD}],
        requirements=[{"method": ODD, "at_least": 0.9, "basis": ODD}],
    )
    plot = Plot(title=ODD, across=ODD, up=ODD, series={ODD: [(0, 1)], long: [(1, 2)]})
    material.result.studies = [Outcome(name=ODD, plots=[plot], tables={ODD: [{ODD: ODD}]}, files=[ODD])]
    material.result.inputs = [InputHash(role="model", path=f"{long}/{ODD}\udcff", sha256="0" * 64)]
    material.result.warnings = [ODD]
    return material


def test_names_stay_text_and_nothing_is_fetched(odd):
    page = Page(odd)
    assert not {"u", "script", "link", "iframe"} & {one.tag for one in page.root.iter()}
    assert text(page.root.find(".//h1")) == ODD and all(
        ODD in page.texts(id)[0] for id in page.sections if id != "attacks"
    )
    assert not re.search(r'(src|href)="(?!#|data:)|url\(|@import', page.source)
    assert {one.get("href")[1:] for one in page.root.iter("a")} <= {one.get("id") for one in page.root.iter()}


def test_a_stored_result_of_format_1_is_enough(tmp_path):
    for file in (Path(__file__).parents[1] / "evidence" / "format_1").rglob("result.json"):
        result = Result.model_validate_json(file.read_text())
        result.folder = Path(shutil.copytree(file.parent, tmp_path / file.parent.name))
        page = Page(Material(result, Plan(seed=0)))
        assert len(page.all("property")) == len(result.properties) and page.sections[-1] == "record"
    assert list(tmp_path.iterdir())


def test_a_large_run_stays_under_five_megabytes(odd, tmp_path):
    swept = next(one for one in odd.result.measurements if one.kind == "perturbation")
    many = [swept.model_copy(update={"method": f"fault {n // 10}", "level": 1 + n % 10}) for n in range(3000)]
    classes = [odd.result.per_class[0].model_copy(update={"group": (f"class {n}",)}) for n in range(5000)]
    lists = {"measurements": many, "per_class": classes, "warnings": [f"{n}" * 999 for n in range(999)]}
    result = odd.result.model_copy(update=lists | {"folder": tmp_path})
    page = Page(replace(odd, result=result))
    assert len(page.source.encode()) < 1.5e6 and "The worst 12 of 5,000 are shown" in page.source


def test_large_noisy_images_stay_under_five_megabytes(tmp_path):
    x = np.random.default_rng(0).uniform(0.02, 1, (12, 3, 320, 320))
    subject = subject_for(lambda x: torch.stack([x.amin((1, 2, 3)), x.new_full((len(x),), 0.01)], 1), x)
    faults = [{"method": "gaussian_noise", "levels": 0.5, "name": name} for name in "abc"]
    page = Page(measured(tmp_path, subject, perturbations=faults))
    assert len(page.all("exhibit")) >= 6 and len(page.source.encode()) < 2.5e6


@given(st.lists(st.tuples(st.floats(width=32), st.floats()), max_size=6), st.sampled_from(["round", "whole"]))
def test_any_numbers_stay_inside_the_plot(points, ticks):
    chart = Chart("", "", "", [Line("a", points, band=[(y, y) for _, y in points])], ticks=ticks)
    (line,) = chart.drawn()
    assert len(line.dots) + chart.left_out == len(points) and len(chart.y.ticks) <= 8
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y, _ in line.dots)


def test_axes_and_long_series():
    assert [label for _, label in Axis.covering([0.03, 0.94]).ticks] == ["0", "0.2", "0.4", "0.6", "0.8", "1"]
    assert [label for _, label in Axis.of_levels([0.1 / 255, 4 / 255, 8 / 255]).ticks] == [
        "0",
        "4/255",
        "8/255",
    ]
    values = np.zeros(100_000)
    values[54_321] = 9
    points = Line.through("a", values).points
    assert len(points) <= 400 and (54_321, 9) in points


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_chromium_it_fits_a_phone_prints_and_works_in_mlflows_sandbox(odd):
    from playwright.sync_api import sync_playwright

    source, complaints = Page(odd).source, []
    embed = """html => document.body.append(Object.assign(document.createElement("iframe"), {
        sandbox: "allow-scripts", width: 900, height: 600,
        src: URL.createObjectURL(new Blob([html], {type: "text/html"}))
    }))"""
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.on("console", lambda message: complaints.append(message.text))
        tab.evaluate(embed, source)
        tab.frame_locator("iframe").locator("nav").get_by_text("Failures").click()
        assert (
            0
            < tab.frames[1].evaluate("document.getElementById('failures').getBoundingClientRect().top")
            < 150
        )
        tab.goto(odd.result.report.as_uri())
        for width in (360, 768, 1280):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
        tab.emulate_media(media="print")
        assert tab.locator("#record details table").is_visible() and not complaints
