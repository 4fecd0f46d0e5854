"""`mezzo train seq2seq` and `mezzo predict`, for the translator."""
