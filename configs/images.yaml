description: >
  The textbook chapter's mixed pictures (Figure 10.15). In the drawing, look for FastICA returning
  the three pictures, in any order and some as negatives, while PCA's components are still blends.

  The chapter's own pictures are not available, so these are ours, drawn from simple shapes. Only the
  mixing matrix and the starts change between replications.
seed: 2013
replications: 500
grid:
  source: {name: images, files: [house.png, fish.png, spiral.png], label: three pictures}
  n_samples: 9216  # 96 x 96 pixels
  n_components: 3
methods: [fastica, pca]
