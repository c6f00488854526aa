"""From a task to a table of operations for each thread."""
