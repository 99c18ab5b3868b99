# An ensemble on one week of real clouds: at most 60 minutes of training on two CPU cores.
extends: caribbean.yaml
model:
  name: ensemble
  backbone: unet
  widths: [32, 64, 96, 96]
  history: 3
  predict: flow
  noise: true
  sun_angles: true
  bounded: true
training:
  max_minutes: 60
  max_steps: 4500
  batch_size: 4
  micro_batch_size: 4
  crop: 96
  horizons: [1, 3, 6, 12, 24]
  lead_decay: 0.5
  loss: crps
  members: 2
  crps_alpha: 0.96
  gradient_weight: 0.3
  block_weight: 0.7
  gaps: 0.15
  optimizer: muon
  learning_rate: 2e-3
  final_learning_rate: 1e-4
  weight_decay: 0.05
  average_steps: 300
  validations: 10
  validation_samples: 12
  rollout_steps: 12
forecast: {members: 8}
score: {weighting: none}
