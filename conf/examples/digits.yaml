# The audit in the README's picture. Copy it into the folder that `proofmark demo` writes: proofmark audit digits.yaml
model: {path: hardened/model.onnx}
data: {path: test.npz}
attacks: [{method: strong, eps: [0.025, 0.05, 0.1, 0.15]}]
perturbations:
  - {method: gaussian_noise, levels: [0.1, 0.2, 0.3]}
  - {method: rotation, levels: [5, 10, 20]}
  - {method: lost_pixels, levels: [0.05, 0.1, 0.2]}
certificates: [{method: crown, eps: [0.025, 0.05, 0.1]}]
requirements:
  - {metric: accuracy, at_least: 0.9}
  - {metric: accuracy, level: 0.05, at_least: 0.8}
  - {metric: accuracy, method: crown, level: 0.05, at_least: 0.8}
  - {metric: accuracy, method: rotation, level: 20, max_drop_points: 10}
