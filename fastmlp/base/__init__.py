"""What every layer uses: errors, argument checks, buffers, locks and the machine's limits."""
