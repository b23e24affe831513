description: >
  Figures 2 and 3 of the paper: PCA recovers normal sources with SDs 1 and 2 that were rotated by 45
  degrees, and ICA cannot. Look for PCA's C_max nearing 1 as the sample grows, while FastICA's
  stays at 0.90, which is what a random rotation gives.

  The published squared errors, 0.005 and 0.2, cannot be matched: they are one draw at an unstated
  sample size, and the second is on data rescaled to [-1, 1].
seed: 2013
replications: 1000
grid:
  source: {name: each, of: [normal, normal(sd=2)], label: normal with SDs 1 and 2}
  mixing: rotation
  n_samples: [100, 300, 1000, 3000]
  n_components: 2
methods: [pca, fastica]
metrics: [c_max, mse]
draw: {n_samples: 1000}
