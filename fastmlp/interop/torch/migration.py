"""Opens the `TorchMLP` modules that 0.1.0 pickled, as Sequentials."""

import dataclasses
import warnings
from typing import Any

from torch import nn

from .sequential import to_sequential


class TorchMLP(nn.Module):
    """Only for pickle to find. Loading turns the object into an `nn.Sequential`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("in place of TorchMLP(net), use to_sequential(net, logits=True).train()")

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        net = state.pop("_net")
        flat = state["_parameters"]["flat"]
        net.set_parameters(flat.cpu())
        learner = net._learner
        if learner.needs_scaling:  # such a module ran, and was trained, without any
            learner.follow(dataclasses.replace(learner.recipe, standardize=False))
        sequential = to_sequential(net, logits=state.pop("logits"))
        sequential.train(state["training"]).requires_grad_(flat.requires_grad)

        # The object stays, with its hooks, since a larger model may hold it already.
        super().__setstate__(state | {"_parameters": {}, "_modules": sequential._modules})
        self.mlp = net  # with its loss and its optimizer's state, which a Sequential lacks
        self.__class__ = nn.Sequential  # type: ignore[assignment]
        warnings.warn(
            "a TorchMLP was loaded as an nn.Sequential. Its parameters are new objects, "
            "so an optimizer that was stored with it must be made anew.",
            stacklevel=2,
        )
