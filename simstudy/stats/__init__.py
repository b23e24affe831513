"""The statistics: pure functions from the rows of some cells to their measures.

Nothing here reads or writes a result folder. Rows come in through `values.CellRows`, which anything
that can return a cell's columns may implement. The flow is:

1. `table` cuts the study into blocks of whole cells, and `values` presents each as frames.
2. `needs` picks the replications that a measure can use, and counts the others.
3. `measures` computes it, with a Monte Carlo error from `uncertainty` and `moments`.
4. `table` joins the results into the *long table*, which has a row for each cell, metric and
   measure. summary.csv, measures.csv, tables, figures, comparisons and `precision` all read that.

`differences` pairs methods, and `reference` holds published values for a comparison.
"""
