# A generic PBS Pro or OpenPBS cluster. Copy it, and fill in your queues, nodes and modules.
scheduler: pbs
launcher: mpiexec -n "$ranks"
max_walltime: 12h
modules: []
cpu: {queue: null, cores: 32, gigabytes: 96}
gpu: {queue: null, cores: 32, gpus: 4, gigabytes: 192}
