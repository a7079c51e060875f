#!/bin/sh
#SBATCH --job-name=kvlab-worker
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=04:00:00

# Lends one Slurm allocation to a kvlab queue, and gives it back when the queue is empty. At the time
# limit or on scancel, the worker hands its job back to the queue.
#
# usage: sbatch [--gpus=1] [--array=1-N] worker.sbatch [WORKER-FLAG...]
# It reads KVLAB_SERVER, KVLAB_TOKEN_FILE and KVLAB_IDLE_SECONDS (default: 120) from the environment.
set -eu
: "${KVLAB_SERVER:?export the address of the coordinator before sbatch}"

# Under Slurm the granted card is cuda:0. Naming it keeps a GPU job from falling back to the CPU.
device=cpu
if [ -n "${SLURM_JOB_GPUS:-}" ]; then device=cuda:0; fi

exec kvlab-worker --device "$device" --threads "$SLURM_CPUS_ON_NODE" \
  --exit-when-idle "${KVLAB_IDLE_SECONDS:-120}" "$@"
