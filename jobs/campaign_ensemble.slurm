#!/bin/bash
#SBATCH --job-name=campaign_ensemble
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:4
#SBATCH --mem=192G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# Written by tools/render_jobs.py. Submit it from the project's folder:
#   [DOPPLUS_WORKDIR=/scratch/run ...] sbatch -A ACCOUNT jobs/campaign_ensemble.slurm
python=${DOPPLUS_PYTHON:-.venv/bin/python}
settings=("${DOPPLUS_CONFIG:-yaml/dop_plus_ensemble.yaml}")
[[ -n ${DOPPLUS_WORKDIR:-} ]] && settings+=("workdir=${DOPPLUS_WORKDIR//\$/\$\$}")
[[ -n ${DOPPLUS_ARCHIVE:-} ]] && settings+=("archive=${DOPPLUS_ARCHIVE//\$/\$\$}")
[[ -n ${DOPPLUS_OBSERVATIONS:-} ]] && settings+=("observations.path=${DOPPLUS_OBSERVATIONS//\$/\$\$}")
[[ -n ${DOPPLUS_GUIDANCE:-} ]] && settings+=("guidance.path=${DOPPLUS_GUIDANCE//\$/\$\$}")
[[ -n ${DOPPLUS_TERRAIN:-} ]] && settings+=("terrain.path=${DOPPLUS_TERRAIN//\$/\$\$}")

ranks=$SLURM_NTASKS
ranks_per_node=$((ranks / SLURM_JOB_NUM_NODES))
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
echo "campaign_ensemble: $ranks ranks, $ranks_per_node on each node"

srun --kill-on-bad-exit "$python" -m dopplus.infer "${settings[@]}"
