# The paper's campaign with a model that was trained with the authors' code:
#   dopplus import-credit yaml/imported.yaml && dopplus run yaml/imported.yaml
extends: dop_plus.yaml
workdir: runs/imported
credit:
  config: data/credit/model.yml
  weights: data/credit/checkpoint.pt
  image_statistics: data/credit/data_stats_logC04.nc
  guidance_mean: data/credit/mean.nc
  guidance_std: data/credit/std.nc
  static: data/credit/static_interpolated.nc
observations: {calibration: credit}
terrain: null  # The model carries their static file.
periods: null
training: null
forecast: {checkpoint: runs/imported/models/dop_plus}
