# An image classifier under corruptions. Put the files beside this spec, or edit the paths.
# test.npz holds x (8-bit images) and y. Both models take pixels in [0, 1].
model: {path: models/cifar10_resnet20_std.onnx}
data: {path: cifar10/test.npz, limit: 300}
metrics: [accuracy, f1, auroc, ece]
perturbations:
  - {method: gaussian_noise, severities: [1, 3, 5], repeats: 2}
  - {method: defocus_blur, severities: [3, 5]}
  - {method: lost_pixels, levels: [0.01, 0.05]}
  - {method: fog, severities: [1, 3]}
  - {method: jpeg, severities: [1, 5]}
studies:
  - first_failure
  - calibration
  - {method: corruption_error, baseline: {path: models/cifar10_resnet4b_adv.onnx}}
  - method: combinations
    perturbations:
      - {method: gaussian_noise, levels: 0.02}
      - {method: contrast, levels: 0.5}
      - {method: rotation, levels: 5}
  - {method: metamorphic, name: mirror, perturbation: {method: flip_horizontal, levels: 1}}
  - {method: ood, data: {path: coco_sample/images, size: 32}}
  - {method: shift, data: {path: cifar10/train-0.npz, limit: 300}}
  - {method: committee, models: [{path: models/cifar10_resnet4b_adv.onnx}]}
requirements:
  - {metric: accuracy, at_least: 0.85}
  - {metric: accuracy, method: jpeg, level: 20, max_drop_points: 15}
  - {metric: recall, by: class, at_least: 0.5}
  - {metric: stability, method: mirror, at_least: 0.85}
