description: >
  Figure 1 and Table 1 of the paper: mixing makes two Cauchy sources dependent, and FastICA undoes
  it. In the drawing, look for the sources' upright cross being sheared and then restored. The ISE of
  the mixed data is far above that of the generated and the recovered data.

  The published 0.1353, 0.4916 and 0.0068 cannot be matched: they are one draw, at a scale and
  bandwidth that the paper does not state. Here the data are standardised, with Scott's bandwidth.
seed: 2013
replications: 1000
grid:
  source: t(df=1)
  n_samples: 500
  n_components: 2
metrics:
  - {name: ise, of: [generated, mixed, recovered]}
tables: {digits: 6}
