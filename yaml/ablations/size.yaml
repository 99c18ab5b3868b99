extends: ../dop_plus.yaml
sweep:
  step_20min: {model: {timestep: 20min}, training: {epochs: 50}}
  big:
    model: {timestep: 20min, widths: [256, 512, 1024, 2048]}
    training: {epochs: 50, activation_checkpointing: true}
  inverted:
    model: {timestep: 20min, widths: [512, 256, 128, 64]}
    training: {epochs: 50, activation_checkpointing: true}
