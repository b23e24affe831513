def spiky(rng, size, share=0.1):
    """Normal noise in which a share of the values is ten times as large."""
    return rng.standard_normal(size) * (1 + 9 * (rng.random(size) < share))
