"""From a job to a record. Table cells and users' models both run here."""
