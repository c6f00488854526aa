"""The optimizer's numbers, in memory that the kernels read too."""

import ctypes

from ..formulas.updates import CLOCK, SETTINGS


class Settings(ctypes.Structure):
    """The optimizer's settings and clock; see formulas/updates.py."""

    _fields_ = [(name, ctypes.c_double) for name in SETTINGS + CLOCK]
