# horizon.yaml on the generated world that `dopplus demo` leaves in runs/demo: minutes on a laptop.
extends: ../demo.yaml
workdir: runs/horizon
archive: runs/demo/archive
model: {backbone: unet, widths: [32, 32, 32, 32], predict: flow, history: 2, noise: true, bounded: true}
training:
  max_steps: 600
  batch_size: 4
  horizons: [1, 3, 6]
  loss: crps
  members: 2
  gradient_weight: 0.3
  optimizer: muon
  learning_rate: 3e-3
  average_steps: 50
  validations: 1
forecast: {end: 2022-07-06T16:00, length: 6h, members: 8, bands: [13]}
score: {block: 2h}
sweep:
  whole_long: {}
  blurred_long: {model: {guidance_blur: 2}}
  absent_long: {guidance: null}
  whole_short: {training: {horizons: [1]}}
  blurred_short: {model: {guidance_blur: 2}, training: {horizons: [1]}}
  absent_short: {guidance: null, training: {horizons: [1]}}
report: {model: whole_long}
