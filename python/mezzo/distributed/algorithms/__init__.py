"""Ways of training across ranks."""
