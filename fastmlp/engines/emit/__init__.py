"""The `Emitter`, and its two renderers: LLVM through Numba, and C text."""
