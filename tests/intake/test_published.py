"""Published models and real data."""

import numpy as np
import pytest
import torch
from intake.kit import check, load, open_source, warned
from PIL import Image
from safetensors.torch import save_file

from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "images").mkdir()
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)).resize(
        (333, 250)
    )
    image.save(tmp_path / "images/x.png")
    return image


def assert_answers_as_published(name, folder, expected, tolerance=1e-4):
    subject, _ = check(name, folder / "images")
    assert subject.model.files and all(file.is_file() for file in subject.model.files)
    found = subject.model.scores(subject.data.batch(slice(1)).x)
    torch.testing.assert_close(found, expected.detach(), atol=tolerance * expected.abs().max().item(), rtol=0)


def test_a_timm_model_by_name_prepares_images_as_timm_does(photo, tmp_path):
    import timm

    try:
        network = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("timm/resnet18.a1_in1k: the Hugging Face hub cannot be reached")
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
    assert_answers_as_published("timm/resnet18.a1_in1k", tmp_path, network(prepare(photo)[None]))


def test_a_torchvision_model_by_name_prepares_images_as_torchvision_does(photo, tmp_path, monkeypatch):
    """Random weights stand in the cache for the published ones."""
    from torchvision import models

    weights, network = models.SqueezeNet1_1_Weights.DEFAULT, models.squeezenet1_1().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    assert_answers_as_published(
        "torchvision/squeezenet1_1", tmp_path, network(weights.transforms()(photo)[None])
    )
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        open_source("torchvision/resnet_18")


def test_a_librarys_architecture_with_safetensors_needs_no_trust(tmp_path):
    from torchvision import models

    network, x = models.squeezenet1_1(num_classes=3).eval(), torch.rand(1, 3, 32, 32)
    save_file(network.state_dict(), tmp_path / "m.safetensors")
    settings = ModelSettings(
        path=tmp_path, architecture="torchvision/squeezenet1_1", arguments={"num_classes": 3}
    )
    np.testing.assert_allclose(
        open_model(settings, trust_code=False).run(x.numpy()), network(x).detach(), atol=1e-6
    )


def test_a_saved_transformers_model_prepares_images_as_its_processor_does(photo, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = ViTForImageClassification(ViTConfig(image_size=32, num_labels=3, **sizes)).eval()
    processor = ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (network, processor):
        part.save_pretrained(tmp_path / "saved")
    expected = network(**processor(photo, return_tensors="pt")).logits
    assert_answers_as_published(tmp_path / "saved", tmp_path, expected, tolerance=0.01)


@pytest.mark.parametrize(
    ("name", "accuracy"),
    [
        ("cifar10_resnet20_std", 0.92),
        ("cifar10_resnet4b_adv", 0.77),
        ("mnist_lenet5_std", 0.99),
        ("mnist_lenet5_adv", 0.99),
    ],
)
def test_real_models_convert_and_draw_no_warning(shared_data, name, accuracy):
    subject, findings = check(
        shared_data / f"models/{name}.onnx", shared_data / name.split("_")[0] / "test.npz"
    )
    batch = subject.data.batch(slice(100))
    assert (subject.model.module()(batch.x).argmax(1) == batch.y).float().mean() == pytest.approx(
        accuracy, abs=0.08
    )
    assert subject.model.graph().graph.node and not findings.warnings


def test_a_forgotten_normalisation_is_found_on_a_real_model(shared_data):
    files = shared_data / "models/cifar10_resnet2b_adv_raw.onnx", shared_data / "cifar10/test.npz"
    assert warned(check(*files)[1], "with model.normalize")
    normalize = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
    assert not check(*files, {"normalize": normalize})[1].warnings


@pytest.mark.parametrize("name", ["1_1", "2_9", "3_3"])
def test_nnet_files_match_their_onnx_twins_in_either_units(shared_data, name):
    folder, stem = shared_data / "vnncomp/acasxu", f"ACASXU_run2a_{name}_batch_2000"
    source, twin = (open_source(next(folder.glob(f"{kind}/{stem}.*")))[0] for kind in ("nnet", "onnx"))
    x = np.random.default_rng(0).uniform(-0.3, 0.45, (20, 5)).astype(np.float32)
    expected = twin.run(x.reshape(-1, 1, 1, 5))
    np.testing.assert_allclose(source.taking(x.min(0), x.max(0)).run(x), expected, atol=1e-6)
    physical = x * [60261, 2 * np.pi, 2 * np.pi, 1100, 1200] + [19791.091, 0, 0, 650, 600]
    found = source.taking(physical.min(0), physical.max(0)).run(physical)
    np.testing.assert_allclose(found, expected * 373.94992 + 7.518884, atol=0.01)


def test_real_tables_and_images(shared_data):
    adult = load(shared_data / "tabular/adult.csv", target="income")
    assert (len(adult), adult.shape, adult.y.sum()) == (32_561, (108,), 7841)
    settings = {
        "target": "cnt",
        "features": ["temp", "cnt"],
        "time": ["dteday", "hr"],
        "window": {"length": 3},
    }
    first = load(shared_data / "timeseries/bike_sharing_hour.csv", **settings).batch(slice(1))
    assert (first.x[0, 1].tolist(), first.y.tolist()) == ([16, 40, 32], [[13]])
    tiles = load(shared_data / "magnetic_tile/images")
    assert np.bincount(tiles.y).tolist() == [70, 60, 57, 32, 100, 50]
