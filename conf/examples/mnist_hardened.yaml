# Adversarial training on MNIST at the customary budget: proofmark improve mnist_hardened.yaml
data: {path: mnist/test.npz, limit: 1000}
train:
  method: pgd
  architecture: {method: convnet, width: 32, hidden: 256}
  data: {path: mnist/train.npz}
  eps: 0.3
  epochs: 15
  shift: 1
attacks:
  - {method: autoattack, eps: 0.3}
requirements:
  - {metric: accuracy, method: clean, at_least: 0.975}
  - {metric: accuracy, level: 0.3, at_least: 0.88}
