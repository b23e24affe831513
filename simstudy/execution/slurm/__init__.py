"""All about SLURM and other batch systems. A `cluster_file` describes one job, for two uses.

With `run --cluster`, the driver stays alive and the jobs are Dask workers: `jobqueue_backend` is
that back end, and `worker_jobs` keeps its jobs in the queue. With `submit` there is no driver.
`submitting` stores a `submission` and starts a `chain` of rounds. In each, an array of shards runs
and then a *finaliser*, which users see as the "closing job"; `job` has both. Every call to SLURM
goes through `commands`.
"""
