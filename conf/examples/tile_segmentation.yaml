# Marks the defects of magnetic tiles pixel by pixel, with a small U-Net that is trained plain and hardened.
# Make the model first: proofmark improve tile_segmentation.yaml --out tile_segmentation_model
model: {path: tile_segmentation_model/model.onnx, classes: [sound, defect]}
data:
  <<: &tiles {path: magnetic_tile/images, masks: magnetic_tile/masks, size: 48}
  split: {take: test}
  groups: [folder]
train:
  method: [vanilla, {method: pgd, steps: 2}]
  architecture: unet
  data: {<<: *tiles, split: {take: train}}
  eps: 1/255
  epochs: 40
  learning_rate: 0.01
  batch_size: 8
  flip: true
attacks:
  - {method: pgd, eps: [1/255, 2/255], steps: 10}
perturbations:
  - {method: gaussian_noise, levels: [0.01, 0.04]}
  - {method: rotation, levels: [5, 15], stage: source}
  - {method: darkness, severities: [1, 3]}
certificates:
  - {method: interval, eps: 0.00001}
requirements:
  - {metric: pixel_accuracy, level: 1/255, at_least: 0.8}
  - {metric: miou, by: class, group: defect, at_least: 0.1}
