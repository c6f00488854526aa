"""What the Numba and C backends share: the plan, its records in memory, and the threads."""
