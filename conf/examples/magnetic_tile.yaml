# Surface inspection: grey photographs of several sizes, in a folder for each class.
# The split is at random, so exposures of one tile can fall on both sides. For figures, set data.keep_together.
# Make the model first: proofmark improve magnetic_tile.yaml --out magnetic_tile_model
model: {path: magnetic_tile_model/model.onnx}
data: {path: magnetic_tile/images, size: 64, split: {take: test, share: 0.3}}
train:
  method: vanilla
  architecture: convnet
  data: {path: magnetic_tile/images, size: 64, split: {take: train, share: 0.3}}
  epochs: 30
metrics: [accuracy, recall, f1]
perturbations:
  - {method: gaussian_noise, stage: source, name: camera noise} # At the camera's own resolution.
  - {method: gaussian_noise}
  - {method: motion_blur_horizontal}
  - {method: lost_lines}
  - {method: darkness}
  - {method: quantisation}
studies:
  - corruption_error
  - method: amplification
    perturbations: [{method: poisson_noise, severities: [1, 5]}, {method: lost_columns, severities: [1, 5]}]
requirements:
  - {metric: accuracy, method: camera noise, max_drop_points: 10}
  - {metric: recall, by: class, group: crack, at_least: 0.9}
