"""What only a user's model needs. `attack` and `compare` are the commands, and both go through `run`."""
