name: interval
description: >
  The mean of error is the bias, and its SD the empirical SE. The means of squared_error, covers and
  rejects are the MSE, the coverage, and the rejection rate of the test that mu is 0.
replications: 4000
experiment: interval.py:generate
grid:
  n: [5, 20]
  mu: [0, 0.5]
methods: [interval.py:t_interval, interval.py:z_interval]
reference: exact.csv
