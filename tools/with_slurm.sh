#!/usr/bin/env bash
# Run a command beside a real Slurm that poses as 8 nodes of 4 GPUs:
#   sudo tools/with_slurm.sh bash
# It needs Debian's slurmctld, slurmd, slurm-client and iproute2. The cluster has no
# authentication, so it lives in network and process namespaces of its own, and ends with the command.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    exec unshare --net --pid --fork --mount-proc --kill-child "$0" --inside "$@"
fi
shift

ip link set lo up
# Slurm resolves no name on a machine that has only a loopback address.
ip link add here type veth peer name there
ip address add 192.0.2.1/32 dev here
ip link set here up

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir "$state/controller"
export SLURM_CONF=$state/slurm.conf GLOO_SOCKET_IFNAME=lo
# Over UCX, MPICH sends addresses of a random length, at times past the 1 KB that Slurm's PMI reads.
export MPIR_CVAR_CH4_NETMOD=ofi
cat > "$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
# A requeued job waits until its old credential has expired.
AuthInfo=cred_expire=5
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
MinJobAge=3600
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmctldLogFile=$state/controller.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
PartitionName=all Nodes=n[1-8] Default=YES MaxTime=12:00:00
CONF
for node in {1..8}; do
    mkdir "$state/n$node"
    echo "NodeName=n$node NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((17000 + node))" \
        "CPUs=32 RealMemory=200000 Gres=gpu:4" >> "$SLURM_CONF"
done
for gpu in {0..3}; do
    mknod "$state/gpu$gpu" c 1 3
done
echo "Name=gpu File=$state/gpu[0-3]" > "$state/gres.conf"

slurmctld
for node in {1..8}; do
    slurmd -N "n$node"
done
for _ in {1..60}; do
    [[ $(sinfo --noheader --states idle --format %D) == 8 ]] && break
    sleep 0.5
done
[[ $(sinfo --noheader --states idle --format %D) == 8 ]] || { tail "$state"/*.log; exit 1; }
"$@"
