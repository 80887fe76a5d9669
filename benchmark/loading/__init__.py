"""From a model as the user names it to a target. Start with `forms`, which loads it, and `probing`, which asks it."""
