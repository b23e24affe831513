description: >
  Figures 4 and 5 of the paper: a chirp, a sawtooth, Brownian motion and Weibull noise, mixed at
  random. In the drawing, look for FastICA returning the four shapes, in any order and sign, while
  PCA's components are still blends.

  The figures cannot be matched exactly: they are one draw, and the formulas are illegible in our
  copy. Ours, for t from 0 to 1, are sin(2 pi (20 t^2 + phase)), a ramp from -1 to 1 with 13 cycles,
  standard Brownian motion, and a Weibull of shape 0.5 and scale 0.5. PCA's result depends on these scales.
  It is run on the channels as they are and, as in the paper's section 1.5, standardised.
seed: 2013
replications: 1000
grid:
  source:
    name: each
    of: [chirp, sawtooth, brownian, {name: weibull, shape: 0.5, scale: 0.5}]
    label: four signals
  n_samples: 1000
  n_components: 4
methods: [fastica, pca, pca(standardise=true)]
