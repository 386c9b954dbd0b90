"""The gallery shows inputs that the run really measured, in the form that suits them."""

from dataclasses import replace
from xml.etree.ElementTree import tostring

import numpy as np
import pandas as pd
import pytest
import torch
from known_models import Function, random_images, small_convnet, subject_for, threshold
from opened import opened
from report_kit import Page, measured, pixels
from text_models import LABELS, SENTENCES, keywords
from tiny_problems import CASES, blobs, scenes, threshold_segmenter

from proofmark.components.data.dataset import Feature
from proofmark.components.reporting.failures import failures
from proofmark.components.reporting.formal import formal
from proofmark.components.reporting.gallery import gallery
from proofmark.components.reporting.pictures import picture, signed_picture


def test_each_failure_is_the_one_that_the_table_records(tmp_path):
    subject = subject_for(small_convnet(), random_images(60))
    subject = replace(subject, data=subject.data.subset(np.arange(59, 10, -2)))
    noise = {"method": "gaussian_noise", "levels": [0.1, 0.3], "repeats": 3}
    attacks = [{"method": "pgd", "eps": [0.02, 0.1], "steps": 3}]
    material = measured(tmp_path, subject, seed=7, attacks=attacks, perturbations=[noise, "pruning"])
    shown = failures(material)
    assert [one.condition.method for one in shown] == ["worst"] * 4 + ["gaussian_noise"] * 4
    for one in shown:
        rows = one.condition.rows.query(f"index == {one.clean.position[0]} and not correct")
        assert np.isclose(rows["confidence"], one.outputs[1].softmax(1).max(), atol=1e-5).any()
        assert one.outputs[0].argmax() == one.clean.y != one.outputs[1].argmax()
    original, _, difference = next(gallery(material)).panels
    assert (
        pixels(original.picture, "RGB") == (shown[0].clean.x[0].permute(1, 2, 0) * 255).round().numpy()
    ).all()
    assert difference.caption == "up to 0.1"


def test_pictures_follow_the_range_and_the_sign():
    assert pixels(picture(np.array([[[-1.0, 0.0, 1.0, 5.0]]]), (-1, 1))).tolist() == [[0, 128, 255, 255]]
    fall, level, rise = pixels(signed_picture(np.array([[[-0.01, 0.0, 0.01]]])), "RGB")[0]
    assert fall.argmax() == 2 and (level == 255).all() and rise.argmax() == 0


def test_a_table_shows_the_users_own_columns_and_categories(tmp_path):
    features = (
        Feature("age", "age"),
        *(Feature(f"job={job}", "job", "one_hot", (job,)) for job in ("cook", "pilot")),
    )
    subject = subject_for(lambda x: threshold(x[:, 1:2]), [[0.3, 1, 0]] * 3, features=features)
    exhibit = next(
        gallery(measured(tmp_path, subject, perturbations=[{"method": "category_swaps", "levels": 1}]))
    )
    assert exhibit.cells == [{"Column": "job", "Original": "cook", "Perturbed": "pilot", "Difference": ""}]
    assert exhibit.note == "1 of 2 columns changed."


def test_a_text_marks_what_changed(tmp_path):
    attacks = [{"method": "typo_search", "eps": 1}]
    spec, subject, _ = opened(keywords, ([f"<b>  {each}" for each in SENTENCES], LABELS), attacks=attacks)
    material = measured(tmp_path, subject, spec)
    original, attacked = next(gallery(material)).panels
    assert "".join(piece for piece, _ in original.spans).removeprefix("<b>  ") in SENTENCES
    assert (
        1 <= sum(len(piece) for one in (original, attacked) for piece, differs in one.spans if differs) <= 2
    )
    page = Page(material)
    assert "within 1 edit" in page.texts("tile")[1] and page.texts("text")[0].startswith("<b>")


def test_a_forecast_is_drawn_beside_the_truth_and_by_horizon(tmp_path):
    pd.DataFrame({"load": np.arange(40) + 0.5}).to_csv(tmp_path / "a.csv", index=False)
    spec, subject, _ = opened(
        Function(lambda x: x[:, :, -1:].expand(-1, -1, 3)),
        data={"path": tmp_path / "a.csv", "target": "load", "window": {"length": 4, "horizon": 3}},
        model={"input_shape": [1, 4]},
        problem="regression",
        attacks=[{"method": "pgd", "eps": 0.25, "steps": 3}],
    )
    material = measured(tmp_path, subject, spec)
    truth, original, attacked = (
        np.array(line.points)[:, 1] for line in next(gallery(material)).charts[-1].lines
    )
    assert truth - original == pytest.approx([1, 2, 3]) and original - attacked == pytest.approx([0.25] * 3)
    assert "MAE by horizon" in Page(material).texts("groups")[0]


def test_a_random_model_that_now_answers_rightly_is_not_shown_as_failing(tmp_path):
    subject = subject_for(threshold, [[0.55]] * 4)
    material = measured(tmp_path, subject, attacks=[{"method": "fgsm", "eps": 0.1}])
    mended = subject_for(lambda x: threshold(torch.ones_like(x)), [[0.55]] * 4)
    assert len(failures(material)) == 4 and not failures(replace(material, subject=mended))


def material_of(problem, folder, **content):
    model, data, rest = CASES[problem](folder)
    spec, subject, _ = opened(model, data, **rest | content)
    return measured(folder, subject, spec)


@pytest.mark.parametrize(
    ("problem", "drawn"),
    [("segmentation", "mask"), ("detection", "box"), ("counting", "box"), ("similarity", "neighbours")],
)
def test_each_problem_is_drawn_clean_beside_attacked(problem, drawn, tmp_path):
    attacks = [{"method": "pgd", "eps": 0.2, "steps": 5}]
    page = Page(material_of(problem, tmp_path, attacks=attacks))
    *_, original, attacked, _ = page.all("panel", page.all("exhibit")[0])
    assert [*map(tostring, page.all(drawn, original))] != [*map(tostring, page.all(drawn, attacked))]
    assert "Attacked" in page.texts("tile")[1]


def test_masks_and_boxes_lie_where_they_belong_and_move_with_the_image(tmp_path):
    flip = [{"method": "flip_horizontal", "levels": 1}]
    x, y = blobs(side=8)
    left_half = torch.arange(8) < 4
    spec, subject, _ = opened(
        Function(lambda x: threshold_segmenter()(x * left_half)),
        (x * left_half.numpy(), y * left_half.numpy()),
        perturbations=flip,
    )
    exhibit = next(gallery(measured(tmp_path, subject, spec)))
    truth, _, moved, _, _ = (one.mask and pixels(one.mask, "RGBA")[..., 3] > 0 for one in exhibit.panels)
    assert (truth == (y[exhibit.position] * left_half.numpy())).all() and (moved == truth[:, ::-1]).all()

    material = material_of("detection", tmp_path, perturbations=[{"method": "darkness", "levels": 0.9}])
    page, boxes = Page(material), scenes()[1][next(gallery(material)).position]
    places = [box.get("style") for box in page.all("box", page.all("panel")[0])]
    style = "left:{:.1f}%;top:{:.1f}%;width:50.0%;height:50.0%"
    assert sorted(places) == sorted(style.format(*box[:2] / 16 * 100) for box in boxes if box[4] >= 0)


def test_the_pixels_that_a_segmenters_certificate_leaves_open(tmp_path):
    material = material_of(
        "segmentation", tmp_path, attacks=[], certificates=[{"method": "interval", "eps": 0.1}]
    )
    ((first, *_),) = formal(material).stability_maps.values()
    assert ((pixels(first.values) < 255) == (abs(blobs()[0][0, 0] - 0.5) < 0.1)).all()
    assert "Proven mIoU at least" in Page(material).texts("tile")[1]
