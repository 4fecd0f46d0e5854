"""`mezzo train gpt`."""
