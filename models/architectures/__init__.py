"""Networks. Attribute names follow the published checkpoints, which therefore load unchanged."""
