# NCAR's Derecho. It has not been run there: start with `dopplus doctor` in a two-node job.
scheduler: pbs
launcher: mpiexec -n "$ranks" --ppn "$ranks_per_node" --cpu-bind none
max_walltime: 12h
modules: [gcc, craype, cray-mpich, cuda]
cpu: {queue: main, cores: 128, gigabytes: 230}
gpu:
  queue: main
  cores: 64
  gpus: 4
  gigabytes: 480
  # As NCAR's CREDIT sets them for Slingshot. With NCCL_NET, a missing libfabric plug-in is an
  # error rather than a silent fall to TCP.
  environment:
    NCCL_NET: AWS Libfabric
    NCCL_SOCKET_IFNAME: hsn
    NCCL_CROSS_NIC: 1
    NCCL_NET_GDR_LEVEL: PBH
    FI_CXI_DISABLE_HOST_REGISTER: 1
