extends: ../dop_plus.yaml
sweep:
  dop_plus: {}
  step_20min: {model: {timestep: 20min}, training: {epochs: 50}}
  step_30min: {model: {timestep: 30min}, training: {epochs: 50}}
