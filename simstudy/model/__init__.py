"""The plain data that the other packages pass to each other. Nothing here runs a study.

A study is made of `values`, which have `labels`, and is stored as a `manifest`. Work goes to the
workers as a `batch`, and comes back as `rows`. docs/architecture.md has a glossary.
"""
