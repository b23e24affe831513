description: >
  The textbook chapter's Examples 10.1 and 10.2: PCA, kernel PCA and an autoencoder clean held-out
  points. On the digits, look for PCA's error turning up again as components are added, while kernel
  PCA's falls well below PCA's best. On the parabola under Gaussian noise, one principal component
  is a straight line, and one bottleneck unit follows the curve. It needs the sklearn extra.

  The chapter's figures cannot be matched number for number: they are pictures, and its digits are
  16 x 16, where scikit-learn's are 8 x 8.
seed: 2013
replications: 20
experiment: denoising
grid:
  - dataset: parabola(scatter=0)
    noise: [gaussian(sd=0.2), speckle]
    training: noisy
    n_components: [1, 2, 4]
  - dataset: digits
    noise: [gaussian, speckle]
    n_components: [4, 8, 16, 32, 64, 128]
methods: [untreated, pca, kernel_pca, autoencoder]
draw: {n_components: [1, 32]}
