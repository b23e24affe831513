# simstudy submit paper --cluster slurm.yaml
kind: slurm
jobs: 4              # jobs that work at once
cores: 16            # for each job, with one worker on each core
memory: 16 GB        # for each job
walltime: 01:00:00
# queue: normal
# account: my-project
# interface: ib0
# job_script_prologue: [module load python]
