"""`mezzo train vae` and `mezzo predict`, for the VAE."""
