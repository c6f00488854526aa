"""Reading users' arrays and tables into checked forms that the engines can use."""
