"""Image files as cameras and people leave them."""

import numpy as np
import pytest
from intake.kit import check, load, samples, save_onnx, warned
from PIL import ExifTags, Image
from torch import nn

from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.components.reporting.hashes import hash_files

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4), np.uint8)
GREY = Image.fromarray(PIXELS)


def put(folder, name, image=GREY, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(folder / name, **options)


def test_every_way_to_store_an_image_gives_the_same_pixels(tmp_path):
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    put(tmp_path, "a/exif.png", GREY.rotate(90, expand=True), exif=sideways)
    put(tmp_path, "a/deep.png", Image.fromarray(PIXELS.astype(np.uint16) * 257))
    put(tmp_path, "a/deep.tif", Image.fromarray(PIXELS.astype(np.uint16) * 257))
    put(tmp_path, "a/upper.BMP")
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        put(tmp_path, f"b/{mode}.png", GREY.convert(mode))
    for channels in (1, 3):
        data = load(tmp_path, channels=channels)
        for _ in ("decoded", "cached"):
            np.testing.assert_array_equal(
                samples(data), np.broadcast_to(PIXELS / np.float32(255), (9, channels, 6, 4))
            )


def test_16_bit_images_keep_their_depth(tmp_path):
    for name in "ab":
        put(tmp_path, f"{name}/x.png", Image.fromarray(np.full((2, 2), 300, np.uint16)))
    np.testing.assert_allclose(samples(load(tmp_path, size=4)), 300 / 65535)


def test_stray_files_are_left_out_and_a_damaged_image_is_named(tmp_path):
    for name in ("a/x.png", "b/x.png", "logo.png", ".cache/x.png", "__MACOSX/a/x.png"):
        put(tmp_path, name)
    for name in ("a/Thumbs.db", "a/._x.png"):
        (tmp_path / name).write_text("stray")
    data = load(tmp_path)
    assert data.classes == ("a", "b") and len(data.files) == 2 and warned(data, "Thumbs.db, logo.png")
    (tmp_path / "b/broken.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"broken\.jpg is not a readable image"):
        samples(load(tmp_path))


def test_mixed_sizes_take_the_models_size_or_ask_for_one(tmp_path):
    folder, network = tmp_path / "images", nn.Sequential(nn.Conv2d(3, 2, 5), nn.AdaptiveAvgPool2d(1))
    put(folder, "a/x.png")
    put(folder, "b/x.png", GREY.resize((9, 9)))
    assert check(save_onnx(network, (3, 7, 8), tmp_path / "m.onnx"), folder)[0].data.shape == (3, 7, 8)
    with pytest.raises(InputError, match=r"data\.size"):
        check(network, folder)
    training = load(folder)
    assert "stretched to 64×64" in training.facts["Stored as"]
    assert load(folder, like=load(folder, size=5)).shape == (1, 5, 5)


def test_a_limit_that_leaves_out_classes_and_a_folder_too_high_are_noticed(tmp_path):
    for name in (f"{side}/{label}/{n}.png" for side in ("train", "test") for label in "ab" for n in range(6)):
        put(tmp_path, name)
    assert warned(load(tmp_path / "test", limit=5), "keeps only a")
    with pytest.raises(InputError, match="test, train, which are no classes"):
        load(tmp_path)
    (tmp_path / "train").rename(tmp_path / "monday")
    assert warned(load(tmp_path), "one level down")


def test_a_table_of_paths(tmp_path):
    put(tmp_path, "images/x.png")
    put(tmp_path, "images/y.png", Image.new("L", GREY.size))
    (tmp_path / "t.csv").write_text("file,site,label\nimages\\y.png,north,ok\nimages/x.png,south,bad\n")
    data = load(tmp_path / "t.csv", target="label", groups="site")
    assert samples(data).any((1, 2, 3)).tolist() == [False, True]
    assert (data.y.tolist(), data.groups["site"].tolist(), len(data.files)) == ([1, 0], ["north", "south"], 3)
    (tmp_path / "images/x.png").unlink()
    with pytest.raises(InputError, match=r"line 3.*is not a file"):
        load(tmp_path / "t.csv", target="label")


def test_images_that_a_limit_leaves_out_count_only_by_their_names(tmp_path):
    def save(name, shade):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), shade).save(tmp_path / name)
        data = load(tmp_path, limit=3, model=ModelSettings(classes=("a", "b")))
        return hash_files("data", data.files, data.unread)[0].sha256

    *_, first = (save(f"{'ab'[n % 2]}/{n:02}.png", 0) for n in range(18))
    assert save("b/17.png", 9) == first
    assert len({first, save("a/00.png", 9), save("b/19.png", 0)}) == 3
