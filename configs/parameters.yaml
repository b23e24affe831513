description: >
  Section 2.4 of the paper: t sources get harder to separate as their degrees of freedom grow,
  since t tends to the normal. The exponential's rate is only a scale, and changes nothing. Look for
  C_cross rising and C_max falling along the t sources, and both staying level along the
  exponentials.

  The paper gives no numbers for this, so there are none to match.
seed: 2013
replications: 1000
grid:
  source:
    - {name: t, df: [1, 2, 3, 5, 10, 30]}
    - {name: exponential, rate: [0.1, 1, 10]}
  n_samples: 1000
  n_components: 5
