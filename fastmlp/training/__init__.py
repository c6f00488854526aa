"""The epoch loop, and all that feeds it or watches it."""
