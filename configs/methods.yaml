description: >
  Every ICA method on the same data, for light-tailed, heavy-tailed and skewed sources, with and
  without noise. Look for tanh beating the paper's cube on heavy tails, and symmetric FastICA beating
  deflation. The skew contrast works only on skewed sources. FOBI fails here, because it needs sources
  of different kurtosis, and PCA does not separate at all. Noise narrows the gaps. Convergence and
  time are under Methods. It needs the sklearn extra.
seed: 2013
replications: 200
grid:
  source: [uniform, laplace, exponential]
  noise: [0, 0.1]
  n_samples: 2000
  n_components: 4
  n_channels: 6
methods:
  - fastica
  - {name: fastica, contrast: tanh, label: fastica tanh}
  - {name: fastica, contrast: skew, label: fastica skew}
  - {name: fastica, algorithm: symmetric, label: symmetric cube}
  - {name: fastica, algorithm: symmetric, contrast: tanh, label: symmetric tanh}
  - {name: fastica, algorithm: symmetric, contrast: gauss, label: symmetric gauss}
  - sklearn_fastica
  - jade
  - fobi
  - infomax
  - nonlinear_pca
  - bigradient
  - pca
metrics: [mdi, c_max]
tables: {rows: method, columns: source}
draw: {source: exponential}
