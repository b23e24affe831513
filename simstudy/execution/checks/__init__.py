"""Checking a user's code by running it, since no fingerprint can show all that it depends on.

A check is ordinary work for the queue and the workers, but its rows are compared and not stored.
`comparing` has that mechanism, and the others decide what to compute and what a difference means:

- `reuse` computes some stored rows again before a run relies on them, through `recomputing`.
  `sampling` and `changes` choose those rows.
- `preflight` refuses code whose replications are not independent, before it stores any row.
  `independence` and `session` have its tests.
"""
