# Submits each job of a sweep to Slurm, with one GPU. It needs the `slurm` extra. At the time limit, a job saves and is
# requeued. For example: `clipline train -m hydra/launcher=slurm hydra.launcher.partition=gpu seed=0,1,2`.
defaults:
  - submitit_slurm

timeout_min: 720 # the time limit, in minutes
gpus_per_node: 1 # the GPUs on each node
cpus_per_task: 10 # the cores for each rank and its workers
mem_gb: 64 # the memory on each node
signal_delay_s: 120 # time to save a checkpoint before the limit
max_num_timeout: 20 # the most times that a job is requeued
