"""Registry entries. Each module registers its models when it is imported."""
