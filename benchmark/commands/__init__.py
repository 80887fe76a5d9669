"""The subcommands of `querybench`. Each imports what it needs when it runs, as PyTorch takes seconds to load."""
