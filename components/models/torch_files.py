"""The files that torch writes: TorchScript, exported programs, whole modules and bare weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from proofmark.components.errors import InputError
from proofmark.components.models.export import quiet
from proofmark.components.models.guards import MODEL_BYTES, archive_members, blamed, listed, require_trust
from proofmark.components.models.hub import empty_network
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.models.torch_source import ProgramSource, from_module
from proofmark.components.plugins import file_of, importing_beside, resolve, trusting


def open_torch_file(path: Path, settings: ModelSettings, trust_code: bool) -> Source:
    """The caller has already asked for trust in the file itself."""
    with blamed(f"{path} is not a readable torch file"), quiet():
        members = {Path(name).name for name in archive_members(path, MODEL_BYTES)}
        if "archive_format" in members or path.suffix.lower() == ".pt2":
            return ProgramSource(torch.export.load(path), path, settings.output_name)
        if "constants.pkl" in members:
            return from_module(torch.jit.load(path, "cpu"), "TorchScript module", (path,), settings)
        content = _load(path)
    if isinstance(content, nn.Module):
        return from_module(content, "pickled torch module", (path,), settings)
    if not settings.architecture:
        raise InputError(
            f"{path} holds only weights. Name their network in model.architecture, "
            "such as networks.py:Net or torchvision/resnet18."
        )
    network, code = _build(settings.architecture, settings.arguments, trust_code)
    with blamed(f"The weights in {path} do not fit {settings.architecture}", "Check model.arguments."):
        network.load_state_dict(_weights(content, path))
    return from_module(network, "torch architecture with weights", (path, *code), settings)


def _load(path: Path) -> Any:
    if path.suffix.lower() != ".safetensors":
        with importing_beside(path):  # A whole module names the file that defined its class.
            return torch.load(path, "cpu", weights_only=False)
    from safetensors.torch import load_file

    return load_file(path)


def _weights(content: Any, path: Path) -> dict[str, Tensor]:
    """The state dict itself, or the only one in a training checkpoint."""

    def is_weights(value: Any) -> bool:
        return isinstance(value, Mapping) and bool(value) and all(map(torch.is_tensor, value.values()))

    entries = {"": content} if is_weights(content) or not isinstance(content, Mapping) else content
    found = [name for name, value in entries.items() if is_weights(value)]
    if len(found) != 1:
        raise InputError(
            f"{path} holds {len(found)} sets of weights{f' ({listed(found)})' if found else ''}. "
            "Save the one to test with torch.save(model.state_dict(), file)."
        )
    weights = entries[found[0]]
    for wrapper in ("module.", "_orig_mod."):  # DataParallel and torch.compile add these.
        if all(name.startswith(wrapper) for name in weights):
            consume_prefix_in_state_dict_if_present(weights, wrapper)
    return weights


def _build(reference: str, arguments: dict[str, Any], trust_code: bool) -> tuple[nn.Module, tuple[Path, ...]]:
    """The network that a reference names, and the file of its code."""
    place, colon, _ = reference.rpartition(":")
    with blamed(f"model.architecture {reference} cannot be built"):
        if not colon:
            return empty_network(reference, arguments), ()
        require_trust(trust_code, f"model.architecture {reference}")
        with trusting(trust_code):
            named, file = resolve(reference), file_of(place)
        network = named if isinstance(named, nn.Module) else named(**arguments)
    if not isinstance(network, nn.Module):
        raise InputError(
            f"model.architecture {reference} gives a {type(network).__name__}, not a torch module."
        )
    return network, (file,)
