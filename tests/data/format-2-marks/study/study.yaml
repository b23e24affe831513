name: marks
seed: 0
grid:
  source: uniform
  n_samples: 200
  n_components: 2
methods:
- jade
- {name: pca, n_components: 1}
- slow.py:stuck
metrics: [scaled_mdi, 'slow.py:late']
replications: 4
timeout: 1s
