# Looks up each tile among the others by a published encoder. A match has the same defect. It needs proofmark[hub].
model: {path: facebook/dinov2-small, input_shape: [3, 112, 112]}
data: {path: magnetic_tile/images, size: 112, sample: 24} # All 369 are searched.
attacks:
  - {method: pgd, eps: 1/255, steps: 5}
  - {method: patch, eps: 0.02, steps: 5, tries: 1}
perturbations:
  - {method: gaussian_noise, levels: [0.02, 0.08]}
  - {method: rotation, levels: 10}
requirements:
  - {metric: recall_at_1, method: rotation, max_drop_points: 10}
