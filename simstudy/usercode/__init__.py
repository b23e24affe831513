"""A user's own code: finding it, sending it to workers, fingerprinting it, and seeding it.

`finder` turns a name in a study into a function. Its files, with their local `imports`, are held as
text by the `importer`, and a function object as a pickle. Both travel in the `program`. A
function's fingerprint covers the statements in its `reach`, or what `objects` finds that it uses.
While it runs, `generators`, `entropy` and `settings` make it repeatable, and `watching` sees the
files it reads.
"""
