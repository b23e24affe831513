name: format-2
seed: 5
replications: 4
timeout: 5min
experiment: mine.py:generate
grid:
  n: [3, 8]
  sd: [1, 0.5]
exclude:
- method: picky one
  n: 3
  sd: 1
methods:
- mine.py:mean
- {name: 'mine.py:picky', share: 0.3, label: picky one}
metrics: ['mine.py:error', 'mine.py:root']
measures: [bias, coverage, 'mine.py:widest']
reference: reference.csv
