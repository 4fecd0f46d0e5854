"""`mezzo train bert` and `mezzo predict`, for BERT."""
