# A published detector on COCO's images and boxes. It needs proofmark[hub].
model: {path: facebook/detr-resnet-50, score_threshold: 0.9}
data: {path: coco_sample/instances.json, size: [288, 384], limit: 4} # Without size, each keeps its own.
attacks:
  - {method: pgd, eps: 2/255, steps: 5}
perturbations:
  - {method: gaussian_noise, severities: 2}
  - {method: rotation, levels: 10}
requirements:
  - {metric: lost_objects, level: 2/255, at_most: 0.5}
