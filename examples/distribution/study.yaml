name: distribution
description: A distribution from scipy.stats and one of our own, beside the paper's exponential.
replications: 200
grid:
  source:
    - exponential
    - {name: gamma, a: 2}
    - {name: my_sources.py:spiky, share: [0.01, 0.1]}
  n_samples: [100, 1000]
  n_components: [2, 5]
