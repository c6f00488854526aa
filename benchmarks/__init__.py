"""fastmlp against its peers. See docs/performance.md for the commands."""
