name: tiles
seed: 0
device: auto
plugins: []
model: {channel_order: rgb}
data:
  path: [/example/test.npz]
  sample_by: class
  groups: [site]
  missing: median
  encoding: utf-8-sig
constraints: {eight_bit: false}
attacks:
- method: pgd
  norm: linf
  eps: [0.03, 0.08]
  precision: auto
  steps: 40
  restarts: 1
perturbations:
- method: gaussian_noise
  levels: [0.2]
  severities: []
  repeats: 1
  stage: before
  columns: []
metrics: []
studies: []
certificates: []
properties: []
train:
  method: pgd
  data:
    path: [/example/train.npz]
    sample_by: class
    groups: []
    time: []
    target: []
    features: []
    drop: []
    categorical: []
    continuous: []
    categories: {}
    missing: median
    encoding: utf-8-sig
  architecture: {method: convnet, width: 2, hidden: 8}
  norm: linf
  eps: 0.02
  epochs: 8
  batch_size: 16
  learning_rate: 0.02
  validation_share: 0.1
  steps: 10
requirements: []
dossier: {}
audit: {}
scale: {}
