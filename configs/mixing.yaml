description: >
  Section 2.4 of the paper: the distribution of the mixing matrix does not matter. Whitening undoes
  any invertible mixing up to a rotation, and the starts are uniformly random, so look for means
  that differ by Monte Carlo error alone, even at a condition number of a million.

  The paper's own figures for this are ranges over unstated settings, and cannot be matched.
seed: 2013
replications: 2000
grid:
  source: [t(df=2), exponential, lognormal]
  mixing: [uniform, normal, orthogonal, identity, {name: conditioned, condition: 1e6, label: condition 1e6}]
  n_samples: 1000
  n_components: 5
