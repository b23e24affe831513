"""ICA methods: each is `f(data, rng, **options) -> Separation`."""
