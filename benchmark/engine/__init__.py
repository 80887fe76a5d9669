"""From a plan to a record. Table cells and users' models both run here. Start with `evaluate`."""
