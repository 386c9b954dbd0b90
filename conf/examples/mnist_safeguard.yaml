# Detectors in front of a plain model, each alone and all together: proofmark improve mnist_safeguard.yaml
data: {path: mnist/test.npz, limit: 2000}
train:
  method: vanilla
  architecture: {method: convnet, width: 8}
  data: {path: mnist/train.npz, limit: 8000}
  epochs: 3
exports: onnx
studies:
  - &guard {method: detectors, eps: 0.2, samples: 60, steps: 20, unfamiliar: {path: magnetic_tile/images, size: 28}}
  - {<<: *guard, method: safeguard}
