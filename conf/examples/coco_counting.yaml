# Counts the objects in each image by a published detector's boxes. It needs proofmark[hub].
problem: counting
tolerance: 1 # A count that is off by one is still correct.
model: {path: facebook/detr-resnet-50, score_threshold: 0.9}
data: {path: coco_sample/instances.json, size: [288, 384], sample: 4}
attacks:
  - {method: bim, eps: 2/255, steps: 3, step_size: 0.5}
perturbations:
  - {method: fog, severities: 3}
  - {method: motion_blur_horizontal, severities: 3}
requirements:
  - {metric: count_error, method: perturbations, at_most: 1}
