description: Every step of the paper's path, with both routes of whitening and a rank below k.
seed: 2013
replications: 3
grid:
  - source: [t(df=1), t(df=2), exponential, lognormal, normal, uniform]
    n_samples: [10, 203]
    n_components: [2, 5, 10]
  - source: [t(df=1), t(df=2), exponential, lognormal, normal, uniform]
    n_samples: 100
    n_components: 100
  - {source: [t(df=1), lognormal], n_samples: 1000, n_components: 50}
  - {source: exponential(rate=3), n_samples: 10000, n_components: 3}
  - source: [t(df=2), "uniform(low=-0.3, high=7.1)", "lognormal(mu=0.3, sigma=1.7)"]
    n_samples: 500
    n_components: 3
    correlation: [0.3, 0.999, 1]
    dependence: [linear, blend]
  - {source: "normal(mean=0.1, sd=3.3)", n_samples: 300, n_components: 2, n_channels: 5}
methods: [fastica, {name: fastica, contrast: tanh, tol: 1e-6, max_iter: 20, tries: 2}]
