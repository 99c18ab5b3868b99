# Today's clouds from NOAA's bucket and GFS, with the models of dop_plus_ensemble.yaml and dop.yaml:
#   dopplus live yaml/live.yaml
extends: dop_plus_ensemble.yaml
workdir: runs/live
observations: {path: "s3://noaa-goes"}
guidance: {source: gfs, path: data/gfs}
periods: null
training: null
forecast: {start: null, end: null, length: 6h, leads: null, checkpoint: runs/paper/models/ensemble}
live: {fallback: runs/paper/models/dop}
