"""PyTorch: conversion to and from `nn.Sequential`, and a module that runs on fastmlp's kernels."""

from .functions import ACTIVATION_MODULES, Sine
from .module import TorchMLP
from .scaling import Standardize, Unstandardize
from .sequential import from_sequential, to_sequential

__all__ = [
    "ACTIVATION_MODULES",
    "Sine",
    "Standardize",
    "TorchMLP",
    "Unstandardize",
    "from_sequential",
    "to_sequential",
]

# Pickles name these classes by this public path, so the files below it are free to move.
for _public in (Sine, Standardize, TorchMLP, Unstandardize):
    _public.__module__ = __name__
