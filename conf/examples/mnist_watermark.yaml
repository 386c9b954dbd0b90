# Marks a model, and tries to remove the mark.
# openssl rand -hex 32 > key.txt; proofmark improve mnist_watermark.yaml
data: {path: mnist/test.npz, limit: 2000}
train:
  method: watermark
  key_file: key.txt
  architecture: {method: convnet, width: 8}
  data: {path: mnist/train.npz, limit: 8000}
  epochs: 5
exports: onnx
studies:
  - {method: watermark, key_file: key.txt}
requirements:
  - {metric: watermark_p, at_most: 1.0e-6}
