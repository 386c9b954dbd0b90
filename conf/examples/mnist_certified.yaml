# Training for proofs on MNIST: proofmark improve mnist_certified.yaml
data: {path: mnist/test.npz, limit: 2000}
train:
  method: certified
  architecture: convnet
  data: {path: mnist/train.npz}
  eps: 0.1
attacks: []
certificates:
  - {method: auto, eps: 0.1, timeout: 2}
requirements:
  - {metric: accuracy, method: auto, level: 0.1, at_least: 0.93}
