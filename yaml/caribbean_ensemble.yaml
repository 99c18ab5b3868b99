# An ensemble on one week of real clouds: 60 minutes of training on two CPU cores.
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
  batch_size: 4
  micro_batch_size: 4
  crop: 96
  horizons: [1, 3, 6, 12]
  lead_decay: 0.5
  loss: crps
  members: 2
  crps_alpha: 0.99
  gradient_weight: 0.3
  gaps: 0.15
  optimizer: muon
  learning_rate: 2e-3
  weight_decay: 0.05
  average_steps: 300
  validations: 8
  rollout_steps: 12
forecast: {members: 8}
score: {weighting: none}
