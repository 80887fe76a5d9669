"""Markdown and LaTeX pages, as a pure function of the records."""
