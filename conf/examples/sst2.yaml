# A sentiment classifier under typos, scanning errors and distractions. It needs proofmark[hub].
model: {path: distilbert/distilbert-base-uncased-finetuned-sst-2-english}
data: {path: text/sst2_dev.tsv, target: label, sample: 24} # There are 872.
attacks:
  - {method: typo_search, eps: [1, 2], tries: 4}
perturbations:
  - {method: typos, levels: [0.1, 0.3]}
  - {method: ocr_errors, levels: [0.1, 0.3]}
  - {method: casing, levels: 1}
  - {method: spacing, levels: 0.3}
  - {method: homophones, levels: 1}
  - {method: distractors, levels: 2}
requirements:
  - {metric: stability, method: casing, at_least: 0.8}
