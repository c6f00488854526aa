"""Models as plain data: files, checkpoints, pickles and their migrations."""
