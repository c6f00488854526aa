"""The mathematics, written once for all backends.

Nothing here imports NumPy or Numba: the build reads this package to write the C formulas.
"""
