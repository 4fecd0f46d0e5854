"""`mezzo train lstm` and `mezzo predict`, for the LSTM language model."""
