def generate(rng):
    return rng.normal(size=5)


def described(data, rng):
    return {"mean": data.mean(), "count": len(data), "is_large": bool(data.max() > 1)}
