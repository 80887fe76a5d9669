"""The pages on the papers: one for each table, the summary and the claims."""
