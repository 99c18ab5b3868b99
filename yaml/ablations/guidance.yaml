extends: ../dop_plus.yaml
sweep:
  dop_plus: {}
  dop: {guidance: null, training: {epochs: 50}}
