"""The `mezzo` command."""
