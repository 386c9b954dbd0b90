"""What a Python model returns, as tensors by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def by_name(result: Any) -> dict[str, Tensor]:
    """A tensor, a mapping, a tuple or, as torchvision's detectors give, a mapping for each sample."""
    if isinstance(result, list) and result and isinstance(result[0], Mapping):
        each = [by_name(one) for one in result]
        wanted = [name for name in each[0] if name != "masks"]
        return {name: pad_sequence([one[name] for one in each], batch_first=True) for name in wanted}
    several = isinstance(result, tuple) or (isinstance(result, list) and isinstance(result[0], Tensor))
    if not several and not isinstance(result, Mapping):
        return {"output": result if isinstance(result, Tensor) else torch.tensor(np.array(result))}
    return {
        str(name): part if isinstance(part, Tensor) else torch.tensor(np.array(part))
        for name, part in (enumerate(result) if several else result.items())
        if isinstance(part, Tensor | np.ndarray)
    }


def as_arrays(result: Any) -> dict[str, np.ndarray]:
    parts = by_name(result).items()
    return {
        name: (part.float() if part.is_floating_point() else part).numpy(force=True) for name, part in parts
    }
