"""Plan studies from a config file, execute their runs through submitit, and report results."""
