"""A result folder on disk: its rows, the study that they belong to, and how they were made.

`folder` has the layout. The `writer` adds rows as `parts` in the `schema`, and no row is ever
changed or removed. A reader takes a `snapshot`, `validation` marks the stale rows, and `reading`
keeps the best of each replication. Other packages ask `current`, for the `counts` or for the rows
of cells.
"""
