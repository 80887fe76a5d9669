"""The format of a record, and its folder."""
