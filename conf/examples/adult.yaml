# A model of a table, by sex and race. Any ONNX export of a scikit-learn pipeline will do, for example
# skl2onnx.to_onnx(pipeline, table[:1]), which takes each column by its name.
model: {path: adult.onnx}
data: {path: tabular/adult.csv, target: income, groups: [sex, race], split: {take: test}}
constraints:
  frozen: [sex, race]
  range: {age: [17, 90]}
metrics: [accuracy, f1, auroc, ece]
perturbations:
  - {method: noise, severities: [1, 3, 5]}
  - {method: missing_cells, severities: [3, 5]}
  - {method: outliers, severities: [1, 3]}
  - {method: category_swaps, severities: [3, 5]}
  - {method: range_edges, levels: 0.05}
  - {method: out_of_range, levels: 0.05}
studies:
  - calibration
  - invalid_input
  - {method: site_split, site: race}
  - {method: shift, data: {path: tabular/adult.csv, target: income, split: {take: train}}}
requirements:
  - {metric: accuracy, by: sex, at_least: 0.75}
  - {metric: accuracy, by: [sex, race], group: [Female, Black], at_least: 0.85}
  - {metric: accuracy_gap, by: sex, at_most: 0.15}
  - {metric: accuracy, method: missing_cells, by: sex, max_drop_points: 5}
