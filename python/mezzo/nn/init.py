"""Ways to initialise parameters."""
