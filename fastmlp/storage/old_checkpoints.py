"""Whether a checkpoint of format 1 belongs to this run. It recorded too little to be sure of all.

It compared a sample of the rows, and no starting weights, formulas or chunks. A run that depends on
those resumes only once the user vouches for it, by loading the model from the file.
"""

import math

from ..training.cluster import Cluster
from ..training.fit import Options, validation_loss
from ..training.learner import Learner
from ..training.sources import Sources
from . import state
from .identity import drawn_layers
from .migrations import State
from .old_pickles import OLD_FINGERPRINT, matches_old_fingerprint


def is_weighted(options: Options, sources: Sources) -> bool:
    has_factors = sources.data is not None and sources.data.factors is not None
    return has_factors or options.class_weight is not None


def data_differs(saved: State, sources: Sources, cluster: Cluster) -> bool:
    shards = saved.header["run"]["format_1"]["sampled_data"]  # None stands for chunks
    if len(shards) != cluster.size:
        return True
    stored = shards[cluster.rank]
    if stored is None or sources.data is None:
        return stored is not None or sources.data is not None
    return not matches_old_fingerprint(OLD_FINGERPRINT + stored, sources.data)


def unrecorded(learner: Learner, saved: State, sources: Sources) -> list[str]:
    """What this run depends on, and the file cannot confirm."""
    model = learner.model
    is_new = (
        saved.header["run"]["format_1"]["first_epoch"] == 0
        and model.settings.steps == 0
        and len(drawn_layers(learner)) == len(model.weights)
        and not any(bias.any() for bias in model.biases)
    )
    needs = {
        "starting weights": not is_new,
        "formulas": len(learner.architecture.custom_formulas) > 0,
        "chunks": sources.data is None,
    }
    return [name for name, needed in needs.items() if needed]


def validation_differs(learner: Learner, saved: State, sources: Sources, cluster: Cluster) -> bool:
    """The stored weights must give the validation loss that the run recorded for them."""
    if sources.validation is None:
        return False
    run = saved.header["run"]
    went_back = run["finished"] and run["best"] is not None
    recorded = run["history"]["val_loss"][run["history"]["best_epoch"] if went_back else -1]
    recipe = state.recipe_of(saved.header, None, learner.recipe.schedule)
    stored = state.revive(learner.architecture, recipe, learner.backend, learner.threads, saved)
    measured = validation_loss(stored, sources.validation, cluster)
    return not math.isclose(measured, recorded, rel_tol=1e-4)
