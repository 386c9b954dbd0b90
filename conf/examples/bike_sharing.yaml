# Forecasts six hours of bicycle rentals from the last day's rentals and weather, and hardens the forecaster.
# Make the model first: proofmark improve bike_sharing.yaml --out bike_sharing_model
model: {path: bike_sharing_model/model.onnx}
data:
  <<: &windows
    path: timeseries/bike_sharing_hour.csv
    target: cnt
    features: [cnt, temp, hum, windspeed, hr, workingday]
    continuous: [cnt]
    time: [dteday, hr]
    window: {length: 24, horizon: 6}
  split: {take: test}
  sample: 300
  sample_by: time
constraints:
  budget: {cnt: 10, temp: 0.02, hum: 0.05, windspeed: 0.05} # A budget of 1 moves each reading by this much.
  frozen: [hr, workingday]
  range: {cnt: [0, 2000], temp: [0, 1], hum: [0, 1], windspeed: [0, 1]}
train:
  - &plain {method: vanilla, architecture: mlp, data: {<<: *windows, split: {take: train}}, epochs: 12}
  - {<<: *plain, method: pgd, eps: 1, steps: 3}
attacks:
  - {method: strong, eps: [0.5, 1]}
perturbations:
  - {method: noise, levels: [0.1, 0.3]}
  - {method: drift, levels: 0.3}
  - {method: stuck_sensor, levels: 0.2}
  - {method: gaps, levels: 0.2}
certificates:
  - {method: crown, eps: [0.5, 1]}
requirements:
  - {metric: mae, by: horizon, group: 1, at_most: 60}
  - {metric: mae, level: 1, by: horizon, at_most: 130}
