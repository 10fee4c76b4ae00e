#!/usr/bin/env bash
# Trains under Slurm. Five minutes before the time limit the run saves, and the job is queued again
# until the run has ended. The arguments are those of `burn-bert-mlm train`:
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=4:00:00 \
#       tools/train.sbatch --train-data work/shards/train --output-dir work/model
#
# Slurm's own default is one core for each rank, which is too few to keep a GPU busy.
#SBATCH --cpus-per-task=4
#SBATCH --job-name=bertsmith
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

for argument in "$@"; do
    if [ "$argument" = --overwrite-output-dir ]; then
        echo "error: with --overwrite-output-dir every turn of the job would start again" >&2
        exit 2
    fi
done

# Some versions of srun, such as 22.05 and 23.02, do not inherit the job's --cpus-per-task.
srun --mpi="${SLURM_MPI_TYPE:-pmix}" ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    --kill-on-bad-exit burn-bert-mlm train "$@" &
training=$!
is_out_of_time=false
# srun passes this signal on, and the ranks then save and stop.
trap 'is_out_of_time=true; kill -USR1 "$training"' USR1

# A signal ends `wait` early.
wait "$training"
status=$?
while [ "$status" -gt 128 ] && kill -0 "$training" 2>/dev/null; do
    wait "$training"
    status=$?
done

if $is_out_of_time && [ "$status" != 0 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
