# A generic Slurm cluster. Copy it, and fill in your partitions (queue), nodes and modules.
scheduler: slurm
launcher: srun --kill-on-bad-exit
max_walltime: 12h
modules: []
cpu: {queue: null, cores: 32, gigabytes: 96}
gpu: {queue: null, cores: 32, gpus: 4, gigabytes: 192}
