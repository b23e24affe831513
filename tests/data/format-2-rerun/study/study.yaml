name: format-1
seed: 5
replications: 5
experiment: mine.py:generate
grid:
  n: [3, 8]
  sd: [1, 0.5]
methods:
- mine.py:mean
- {name: 'mine.py:picky', share: 0.3, label: picky one}
metrics: ['mine.py:error', 'mine.py:root']
reference: reference.csv
