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
train: []
exports: [onnx, torch, registry]
requirements: []
dossier:
  declared: {norm: linf, eps: 0.03, source: state of the art, basis: An example.}
  must_hold: {holds: 0, fails: 0}
  vnnlib_files: 2
audit: {alpha: 0.05}
scale: {wait: 3600.0, silence: 60.0}
