"""Back ends: the ways of getting a queue's batches to supervisors, and their updates back.

`base` defines a back end. `local` has those that start without Dask, and `clusters` those that only
make a Dask client. All Dask back ends share `pool` in the driver and `dask_task` in the workers.
"""
