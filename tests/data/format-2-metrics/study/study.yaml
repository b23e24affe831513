name: study
seed: 0
experiment: mine.py:generate
methods: mine.py:described
replications: 4
