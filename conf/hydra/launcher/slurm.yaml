# python train.py -m hydra/launcher=slurm hydra.launcher.partition=gpu resume=auto seed=0,1,2
defaults:
  - submitit_slurm

timeout_min: 720
gpus_per_node: 1
cpus_per_task: 10
mem_gb: 64
signal_delay_s: 120 # time to save a checkpoint before the limit
max_num_timeout: 20 # requeues
