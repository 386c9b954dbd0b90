# A purifier and an ensemble beside plain and adversarial training, in short runs: proofmark improve mnist_defences.yaml
data: {path: mnist/test.npz, limit: 1000}
train:
  method:
    - vanilla
    - {method: purifier, width: 8, perturbations: [snow, gaussian_noise]}
    - method: ensemble
      members:
        - {method: multi_attack, steps: 3}
        - label_smoothing
        - {method: noise, sigma: 0.15}
        - {method: purifier, width: 8, steps: 3}
    - pgd
  architecture: {method: convnet, width: 8}
  data: {path: mnist/train.npz, limit: 8000}
  eps: 0.15
  steps: 3
  epochs: 3
exports: onnx
attacks:
  - {method: apgd, eps: 0.15, steps: 20}
perturbations:
  - {method: snow, levels: 0.4}
  - {method: gaussian_noise, levels: 0.6}
