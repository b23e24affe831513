description: >
  The worked example of Morris, White and Crowther, Statistics in Medicine 38 (2019): three models
  of a trial's log hazard ratio. Look for the exponential model's bias when the hazard is not
  constant, at gamma = 1.5.
seed: 2019
replications: 1600
experiment: survival.py:trial
grid: {gamma: [1.0, 1.5]}
methods: [survival.py:exponential, survival.py:weibull, survival.py:cox]
measures: [bias, coverage, bias_eliminated_coverage, empirical_se, relative_precision(baseline=weibull), mse, model_se, relative_error]
reference: morris2019.csv
