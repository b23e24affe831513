#!/bin/bash
# sbatch one-node.sbatch STUDY [OPTIONS]
# Runs on one node, and submits itself again until the study is done.
#SBATCH --job-name=simstudy
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120

simstudy run "$@" --workers "$SLURM_CPUS_PER_TASK" &
run=$!

# USR1 comes two minutes before the time limit. scancel sends TERM, so a cancelled job stays so.
trap 'kill -TERM $run; wait $run; sbatch "$0" "$@"; exit' USR1
wait $run
