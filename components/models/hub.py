"""Published models by name, with the preparation that their publishers prescribe."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from PIL import Image
from torch import nn

from proofmark.components.errors import InputError, suggest
from proofmark.components.models.export import quiet
from proofmark.components.models.guards import blamed, optional
from proofmark.components.models.settings import HUB_NAME, ModelSettings, Normalize
from proofmark.components.models.source import Resizing, Signature, Source
from proofmark.components.models.text import from_transformer
from proofmark.components.models.torch_source import from_module
from proofmark.components.settings import ProblemKind

_VISION: dict[str, tuple[ProblemKind, str]] = {
    "ForObjectDetection": ("detection", "AutoModelForObjectDetection"),
    "ForSemanticSegmentation": ("segmentation", "AutoModelForSemanticSegmentation"),
    "Model": ("similarity", "AutoModel"),
}

Published = tuple[nn.Module, Signature, tuple[Path, ...]]


def open_published(name: str | Path, settings: ModelSettings, trust_code: bool) -> Source:
    if isinstance(name, str) and not HUB_NAME.fullmatch(name):
        raise InputError(f"{name} must be downloaded from its registry before it is opened.")
    library = str(name).partition("/")[0]
    failure = f"{name} is no file here, and cannot be loaded as a published model"
    with blamed(failure if isinstance(name, str) else f"{name} cannot be loaded"), quiet():
        if library == "torchvision":
            network, signature, files = _torchvision(str(name).partition("/")[2])
        elif library == "timm":
            network, signature, files = _timm(str(name))
        elif made_for := _made_for(name):
            library, (network, signature, files) = "Hugging Face", _vision(name, trust_code, *made_for)
        elif _reads_text(name):
            return _text_classifier(name, trust_code)
        else:
            library, (network, signature, files) = "Hugging Face", _transformers(name, trust_code)
    return from_module(network, f"{library} model", files, settings, signature)


def empty_network(name: str, arguments: dict[str, Any]) -> nn.Module:
    """A library's architecture without weights. It needs no trust, so its arguments cannot name files."""
    library, _, architecture = name.partition("/")
    if library not in ("torchvision", "timm") or not HUB_NAME.fullmatch(name):
        raise InputError(
            f"model.architecture '{name}' must be file.py:name, module:name, "
            "torchvision/<name> or timm/<name>."
        )
    if not all(isinstance(value, int | float) for value in arguments.values()):
        raise InputError(
            f"model.arguments for {name} must be numbers. For others, build it in a Python file."
        )
    if library == "timm":
        return optional("timm", "hub").create_model(architecture, pretrained=False, **arguments)
    models = _torchvision_models(architecture)
    bare = {} if architecture in models.list_models(models) else {"weights_backbone": None}
    return models.get_model(architecture, weights=None, **bare, **arguments)


def _torchvision_models(architecture: str) -> Any:
    from torchvision import models

    known = [
        name for part in (models, models.detection, models.segmentation) for name in models.list_models(part)
    ]
    if architecture not in known:
        raise InputError(f"torchvision has no model '{architecture}'. {suggest(architecture, known)}")
    return models


def _torchvision(name: str) -> Published:
    architecture, _, version = name.partition(".")
    models = _torchvision_models(architecture)
    versions = models.get_model_weights(architecture).__members__
    if (version := version.upper() or "DEFAULT") not in versions:
        raise InputError(f"{architecture} has no weights '{version}'. Choose from: {', '.join(versions)}.")
    weights = versions[version]
    network, recipe = models.get_model(architecture, weights=weights), weights.transforms()
    signature = Signature(shape=(3, None, None), classes=tuple(weights.meta["categories"]))
    if architecture in models.list_models(models.detection):  # It resizes and normalises by itself.
        signature = replace(signature, problem="detection")
    else:
        signature = replace(signature, normalize=Normalize(mean=recipe.mean, std=recipe.std))
    if architecture in models.list_models(models.segmentation):
        signature = replace(signature, problem="segmentation")
    elif not signature.problem:
        signature = replace(
            signature,
            shape=(3, recipe.crop_size[0], recipe.crop_size[-1]),
            resizing=Resizing(recipe.resize_size[0], recipe.interpolation.value),
        )
    return (
        network,
        signature,
        (Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(weights.url).path).name),),
    )


def _timm(name: str) -> Published:
    timm, hub = optional("timm", "hub"), optional("huggingface_hub", "hub")
    files = tuple(Path(hub.hf_hub_download(name, file)) for file in ("config.json", "model.safetensors"))
    network = timm.create_model(f"local-dir:{files[0].parent}", pretrained=True)
    recipe = timm.data.resolve_data_config(model=network)
    signature = Signature(
        shape=tuple(recipe["input_size"]),
        normalize=Normalize(mean=recipe["mean"], std=recipe["std"]),
        resizing=Resizing(
            int(recipe["input_size"][1] / recipe["crop_pct"]),
            recipe["interpolation"],
            squash=recipe["crop_mode"] == "squash",
        ),
        classes=tuple(network.pretrained_cfg.get("label_names") or ()),
    )
    return network, signature, files


def _transformers(name: str | Path, trust_code: bool) -> Published:
    transformers = optional("transformers", "hub")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=trust_code)
    network, files = pretrained(
        transformers.AutoModelForImageClassification, name, trust_code, "image classifier"
    )
    return network, _processor_signature(processor, network.config.id2label), files


def _made_for(name: str | Path) -> tuple[ProblemKind, str] | None:
    """For a model of images that is no classifier: its problem and its loader."""
    config, _ = optional("transformers", "hub").PretrainedConfig.get_config_dict(str(name))
    kind = "".join(config.get("architectures") or ())
    found = (entry for ending, entry in _VISION.items() if kind.endswith(ending))
    return None if "vocab_size" in config else next(found, None)


def _vision(name: str | Path, trust_code: bool, problem: ProblemKind, loader: str) -> Published:
    transformers = optional("transformers", "hub")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=trust_code)
    network, files = pretrained(getattr(transformers, loader), name, trust_code, f"model for {problem}")
    labels = {} if problem == "similarity" else network.config.id2label
    signature = replace(_processor_signature(processor, labels), problem=problem)
    # A processor that keeps the proportions has a model that takes any size.
    any_size = problem == "detection" and processor.size.get("shortest_edge")
    return network, replace(signature, shape=(3, None, None)) if any_size else signature, files


def _reads_text(name: str | Path) -> bool:
    """Whether it has a vocabulary. Only its configuration's JSON is read, which runs no code."""
    config, _ = optional("transformers", "hub").PretrainedConfig.get_config_dict(str(name))
    return "vocab_size" in config


def _text_classifier(name: str | Path, trust_code: bool) -> Source:
    transformers = optional("transformers", "hub")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=trust_code)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save it beside the model, with save_pretrained.")
    network, files = pretrained(
        transformers.AutoModelForSequenceClassification, name, trust_code, "text classifier"
    )
    return from_transformer(network, tokenizer, files)


def pretrained(loader: Any, name: str | Path, trust_code: bool, what: str) -> tuple[Any, tuple[Path, ...]]:
    """A Hugging Face network with all its weights, and its files."""
    hub = optional("huggingface_hub", "hub")
    network, report = loader.from_pretrained(
        name,
        trust_remote_code=trust_code,
        use_safetensors=None if trust_code else True,
        output_loading_info=True,
    )
    if absent := [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]:
        raise InputError(f"{name} has no weights for {min(absent)}, so it is not a trained {what}.")
    folder = name if isinstance(name, Path) else Path(hub.try_to_load_from_cache(name, "config.json")).parent
    return network, tuple(sorted(file for file in folder.iterdir() if file.is_file()))


def _processor_signature(processor: Any, labels: dict[int, str]) -> Signature:
    """Processors describe themselves in many ways, so the shape and scale are read off what one does."""
    black, white = (
        processor(Image.new("RGB", (400, 300), colour), return_tensors="pt")["pixel_values"][0]
        for colour in ("black", "white")
    )
    std = 1 / (white - black).double().mean((1, 2))
    normalize = Normalize(mean=(-black.double().mean((1, 2)) * std).tolist(), std=std.tolist())
    shorter, share = processor.size.get("shortest_edge"), getattr(processor, "crop_pct", None)
    if shorter and share:
        shorter = int(shorter / share) if shorter < 384 else None
    squash = not shorter and bool(getattr(processor, "do_center_crop", False))
    resample = getattr(processor.resample, "name", None) or Image.Resampling(processor.resample).name
    return Signature(
        shape=tuple(black.shape),
        normalize=normalize,
        resizing=Resizing(processor.size.get("height") if squash else shorter, resample.lower(), squash),
        classes=tuple(labels.get(index, "") for index in range(max(labels, default=-1) + 1)),
    )
