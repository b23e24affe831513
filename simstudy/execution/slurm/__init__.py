"""SLURM and other batch systems. A `cluster_file` describes one job, for either of two uses.

With `run --cluster`, the driver stays alive, and `worker_jobs` keeps Dask workers in the queue.
With `submit` there is no driver: `submitting` stores a `submission` and starts a `chain` of rounds.
Each is an array of shards and then a *finaliser*, which users see as the "closing job"; `job` has
both. Every call to SLURM goes through `commands`.
"""
