name: paper
seed: 2013
description: 'Tables 3 to 5 of Kapelner, Madarász and Ferenci, Statisztikai Szemle 91(3), 2013, in full.
  Look for C_cross falling as the sample grows, C_max falling as components are added, and exponential
  sources being the hardest.

  Table 3 is captioned t with 1 degree of freedom, but its numbers are those of 2. That is our inference
  from simulation, not the authors'' word. Both are run here, and Table 3 is held against t(df=2). Two
  published means are illegible in our copy and are skipped.

  '
replications: 1000
grid:
  source:
  - {name: t, df: 2}
  - exponential
  - lognormal
  - {name: t, df: 1}
  n_samples: [100, 1000, 5000, 10000]
  n_components: [2, 5, 10, 50, 100]
reference: kapelner2013.csv
tables:
  digits: 4
draw:
  n_samples: 1000
