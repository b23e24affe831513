description: >
  The benchmark of Bach and Jordan, J. Mach. Learn. Res. 3 (2002): two sources of each of 18 densities,
  and sources of random densities under a growing share of outliers. Add a method as one more line.
  Look for kurtosis failing under a few outliers, and tanh on the skewed mixtures j and q. It needs the picard extra.
seed: 2013
replications: 500
grid:
  - source: {name: bach_jordan, density: [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r]}
    n_samples: 1000
    n_components: 2
    mixing: conditioned(condition=1, up_to=2)
  - source: bach_jordan(density=any)
    n_samples: 1000
    n_components: 2
    mixing: conditioned(condition=1, up_to=2)
    outliers: [0, 0.005, 0.01, 0.015, 0.025]
methods:
  - fastica
  - {name: fastica, algorithm: symmetric, contrast: tanh, label: fastica tanh}
  - jade
  - infomax
  - picard
metrics: [amari]
draw: {source: bach_jordan(density=g)}
