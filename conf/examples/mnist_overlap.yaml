# Chooses a benchmark of corruptions that do not overlap: proofmark improve mnist_overlap.yaml
data: {path: mnist/test.npz, limit: 1000}
train:
  method: overlap
  architecture: mlp
  data: {path: mnist/train.npz, limit: 6000}
  perturbations: [gaussian_noise, salt_and_pepper, snow, fog, contrast, rotation, shear, translation]
  epochs: 4
exports: onnx
