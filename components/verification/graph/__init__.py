"""The network as the verifier sees it, and its import from ONNX."""
