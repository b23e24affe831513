name: method
description: A method and a metric of our own, beside FastICA on the same signals.
replications: 200
grid:
  source: {name: each, of: [sine, sawtooth, laplace]}
  n_samples: [250, 1000, 4000]
  n_components: 3
methods: [fastica, {name: my_methods.py:amuse, lag: [1, 5]}]
metrics: [c_max, my_methods.py:worst_match]
