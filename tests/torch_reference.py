"""A network written out in PyTorch, as a function of `get_parameters()`: an oracle for autograd."""

import math

import torch
from torch import nn
from torch.nn import functional as F

FUNCTIONS = {
    "identity": lambda z: z,
    "relu": F.relu,
    "elu": F.elu,
    "gelu": F.gelu,
    "silu": F.silu,
    "tanh": torch.tanh,
    "sine": torch.sin,
    "logistic": torch.sigmoid,
    "exp": torch.exp,
    "softmax": lambda z: z.softmax(-1),
    "mean_variance": lambda z: torch.cat(
        [z.chunk(2, -1)[0], F.softplus(z.chunk(2, -1)[1]) + 1e-6], -1
    ),
}


class Reference(nn.Module):
    """It gives the last layer's sums, or `predict` if not `logits`."""

    def __init__(self, net, logits=True):
        super().__init__()
        self.flat = nn.Parameter(torch.tensor(net.get_parameters()))
        self.shapes = [each.shape for each in net.weights + net.biases]
        self.model = net._learner.model
        self.logits = logits

    def forward(self, x):
        model, architecture = self.model, self.model.architecture
        sizes = [math.prod(shape) for shape in self.shapes]
        *parts, gains = self.flat.split([*sizes, len(self.flat) - sum(sizes)])
        parts = [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
        weights, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        x = scaled(x, model.input_scaling)
        if len(gains) > 0:
            x = x * gains
        for weight, bias, activation in zip(
            weights, biases, architecture.activations, strict=False
        ):
            x = FUNCTIONS[activation.name](x @ weight + bias)
        sums = x @ weights[-1] + biases[-1]
        if self.logits:
            return sums
        return scaled(FUNCTIONS[architecture.output.name](sums), model.output_scaling)


def scaled(x, scaling):
    if scaling is None:
        return x
    return (x - torch.tensor(scaling.shift)) * torch.tensor(scaling.scale)
