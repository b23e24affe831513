"""A study as rounds of SLURM jobs, with no process of ours outside them."""
