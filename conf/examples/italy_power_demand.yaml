# A classifier of time series under sensor faults. Each row of the files is a label and 24 hourly values.
# Make the model first: proofmark improve italy_power_demand.yaml --out italy_power_model
model: {path: italy_power_model/model.onnx}
data: {path: timeseries/ItalyPowerDemand_TEST.tsv, kind: series, header: false, target: 0}
train:
  method: vanilla
  architecture: convnet
  data: {path: timeseries/ItalyPowerDemand_TRAIN.tsv, kind: series, header: false, target: 0}
  epochs: 100
perturbations:
  - {method: noise, repeats: 3}
  - {method: frequency_noise, band: [0.25, 0.5]}
  - {method: drift, shape: ramp}
  - stuck_sensor
  - spikes
  - gaps
  - irregular_sampling
studies:
  - frequency_response
  - fault_score
  - invalid_input
  - {method: shift, data: {path: timeseries/ItalyPowerDemand_TRAIN.tsv, kind: series, header: false, target: 0}}
requirements:
  - {metric: accuracy, method: noise, level: 0.1, max_drop_percent: 5}
  - {metric: accuracy, method: gaps, level: 0.1, at_least: 0.85}
