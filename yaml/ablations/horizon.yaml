# The ablation that the paper asks for: the guidance's quality against the training horizon.
# For guidance from the wrong day, forecast again with a finished model:
#   dopplus run yaml/dop_plus_ensemble.yaml model.name=wrong_day forecast.guidance_shift=-1d \
#       forecast.checkpoint=runs/paper/models/whole_long
extends: ../dop_plus_ensemble.yaml
sweep:
  whole_long: {}
  blurred_long: {model: {guidance_blur: 5}}
  absent_long: {guidance: null}
  whole_short: {training: {horizons: [1]}}
  blurred_short: {model: {guidance_blur: 5}, training: {horizons: [1]}}
  absent_short: {guidance: null, training: {horizons: [1]}}
report: {model: whole_long}
