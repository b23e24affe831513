"""Running a study's code in a child process, so that no hang or crash in it can end a run.

A `supervisor` lives in the driver or in a Dask worker. It starts a *runner* `process`, sends it
batches, and turns a crash or a timeout into a failed row. The `runner` loads the code once, calls
`replication` for each row, and sends `messages` back. A `watchdog` kills the runner if its
supervisor dies.
"""
