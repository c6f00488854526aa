from fastmlp import MLP, AdamW, ReduceOnPlateau, losses


def elaborate(backend="auto", **options):
    """A model that uses every part of the file."""
    loss = losses.huber(delta=0.5) + 0.25 * losses.quantile(q=0.8)
    recipe = {"schedule": ReduceOnPlateau(0.5, 1, 0.2), "l2": 1e-3, "clip_norm": 2.0, "seed": 7}
    recipe |= {"dropout": [0.1, 0], "standardize": True, "backend": backend}
    return MLP("6-17-5-2", ["gelu", "tanh"], loss, AdamW(0.01), **recipe | options)
