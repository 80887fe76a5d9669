"""Model extraction: trains a substitute against a target, by DaST or by replay."""
