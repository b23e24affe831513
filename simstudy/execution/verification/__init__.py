"""The steps of `verify`: load the `archive` of the study, redo some `rows`, and the `outputs`."""
