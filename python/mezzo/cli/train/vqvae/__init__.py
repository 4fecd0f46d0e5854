"""`mezzo train vqvae` and `mezzo predict`, for the VQ-VAE."""
