"""The pages and plots, as a pure function of the records."""
