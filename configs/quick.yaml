description: >
  The cells of Tables 3 to 5 of Kapelner, Madarász and Ferenci (2013) with up to ten components.

  Table 3 is captioned t with 1 degree of freedom, but its numbers are those of 2. That is our
  inference from simulation, not the authors' word, and Table 3 is held against t(df=2).
seed: 2013
replications: 1000
grid:
  source:
    - {name: t, df: 2}
    - exponential
    - lognormal
  n_samples: [100, 1000, 5000, 10000]
  n_components: [2, 5, 10]
reference: kapelner2013.csv
