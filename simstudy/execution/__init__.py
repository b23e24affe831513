"""Running a study: deciding which rows to compute, getting them computed, and storing them.

This package runs in the *driver*, the process that the user started. `controller` leads a run.
`planning` lists the missing rows, `queue` cuts them into batches, one of the `backends` takes those
to workers, and `recorder` stores the rows that come back. `finishing` then writes the report.
`checks` tests the user's code, `slurm` has all about batch systems, and `verification` is `verify`.
"""
