#!/bin/bash
# Trains on a Slurm cluster, with one rank for each GPU:
#
#     sbatch examples/train.sbatch bert --data DIR --out runs/bert
#
# When the job is preempted or near its time limit, it finishes a step and saves. Submitted again,
# with any number of nodes, it carries on. Options of sbatch itself override the lines below.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python -m mezzo train "$@" --resume
