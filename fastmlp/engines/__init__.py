"""Arithmetic, behind one seam: plain NumPy, or plans that run on Numba's or C's kernels."""
