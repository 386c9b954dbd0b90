"""The threshold model as a file, and data on which its accuracy is known."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_threshold(path, at=0.5):
    """Class 0 above the threshold."""
    weights = [numpy_helper.from_array(np.float32(v), n) for n, v in (("w", [[1, -1]]), ("b", [-at, at]))]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", k]) for n, k in (("x", 1), ("y", 2)))
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w", "b"], ["y"])], "threshold", [x], [y], weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path)


def save_grid(path, n=400):
    """Evenly spaced points of [0, 1], labelled by the threshold 0.5. A budget of e breaks a share of 2e."""
    x = (np.arange(n, dtype=np.float32) + 0.5) / n
    np.savez(path, x=x[:, None], y=(x < 0.5).astype(int))
