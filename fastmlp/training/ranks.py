"""Making the ranks of a cluster agree before they train."""

from typing import Any

from ..data.columns import Columns
from .cluster import Cluster
from .description import by_argument, describe, differences, formula_digests
from .learner import Learner


def join_ranks(learner: Learner, cluster: Cluster, arguments: dict[str, Any]) -> None:
    """Check that all ranks were asked the same, and start them from rank 0's model and seed."""
    own = by_argument(describe(learner)) | {"formulas": formula_digests(learner)} | arguments
    del own["seed"]
    for rank, other in enumerate(cluster.gather(own)):
        if changed := differences(own, other):
            raise ValueError(f"ranks {cluster.rank} and {rank} differ in {', '.join(changed)}")
    learner.model.lock.alone(_follow_rank_0, learner, cluster)


def _follow_rank_0(learner: Learner, cluster: Cluster) -> None:
    model, recipe = learner.model, learner.recipe
    seed, drawn = cluster.gather((recipe.seed, recipe.seed_drawn))[0]
    learner.change(seed=seed, seed_drawn=drawn)
    learner.set_scaling(*cluster.gather((model.input_scaling, model.target_scaling))[0])
    learner.move_to(cluster.gather(learner.progress)[0])
    model.clock = cluster.gather(model.clock)[0]
    cluster.broadcast(model.live_planes)


def agreed_columns(own: Columns, cluster: Cluster) -> Columns:
    """A rank whose shard has no names, such as an empty one, learns them from the others."""
    agreed = Columns()
    for rank, columns in enumerate(cluster.gather(own)):
        try:
            agreed = agreed.merged(columns)
        except ValueError as error:
            raise ValueError(f"rank {rank} differs from the ranks before it: {error}") from None
    return agreed
