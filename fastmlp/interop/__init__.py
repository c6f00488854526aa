"""Adapters to other tools. Each module imports its tool, so import only those that you use."""
