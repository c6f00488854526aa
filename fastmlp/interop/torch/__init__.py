"""PyTorch: conversion to and from `nn.Sequential`."""

from .functions import ACTIVATION_MODULES, FormulaModule, Sine
from .migration import TorchMLP
from .scaling import Standardize, Unstandardize
from .sequential import from_sequential, to_sequential

__all__ = [
    "ACTIVATION_MODULES",
    "FormulaModule",
    "Sine",
    "Standardize",
    "Unstandardize",
    "from_sequential",
    "to_sequential",
]

# Pickles name these classes by this public path, so the files below it are free to move.
for _public in (FormulaModule, Sine, Standardize, TorchMLP, Unstandardize):
    _public.__module__ = __name__
