# All six models of the paper. The three ablations share models, and none is trained twice.
extends: size.yaml
sweep:
  dop_plus: {}
  dop: {guidance: null, training: {epochs: 50}}
  step_30min: {model: {timestep: 30min}, training: {epochs: 50}}
