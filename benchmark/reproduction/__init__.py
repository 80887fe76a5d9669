"""From a cell to a plan."""
