"""The frames of one result folder: the store's rows, put through `stats/` and labelled.

`Analysis` joins the two, and remembers each part of the long table that has been computed.
`measuring` chooses the measures and makes the published frames from them. `compare`, `theory` and
`own_measures` add values that come from elsewhere, and `replications` and `estimates` present the
rows themselves.
"""
