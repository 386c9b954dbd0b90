name: tiles
seed: 0
device: auto
plugins: []
model: {path: /example/model.onnx, channel_order: rgb}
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
certificates:
- method: crown
  norm: linf
  eps: [0.03]
  timeout: 10.0
  radius: false
  radius_steps: 8
  dominance: false
  relevance: false
properties:
- {method: crown, vnnlib: /example/holds.vnnlib, timeout: 
    60.0}
- {method: crown, vnnlib: /example/fails.vnnlib, timeout: 
    60.0}
requirements: []
dossier: {}
audit: {}
scale: {}
