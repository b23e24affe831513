description: >
  Figure 6 of the paper: two t sources whose correlation goes from 0 to 1. The paper describes
  C_cross rising linearly and flattening after about 0.7, and C_max falling to about 0.52. At 1
  only one component is found, so both metrics are 1 and their SDs are 0.

  The figure cannot be matched point by point. The paper does not say how it correlates the sources,
  and the sample size and the number of replications are illegible in our copy. Of the three
  constructions here only blend has the described shape, although its "correlation" is a weight.
  The text says 1 degree of freedom, which Table 3 puts in doubt, so both 1 and 2 are run.
seed: 2013
replications: 1000
grid:
  source: {name: t, df: [1, 2]}
  dependence: [linear, blend, copula]
  correlation: [{from: 0, to: 0.95, step: 0.05}, 0.99, 1]
  n_samples: 1000
  n_components: 2
tables: {rows: correlation, columns: dependence}
draw: {source: t(df=2), correlation: 0.7}
