"""`mezzo bench ops`: random single ops, timed and checked beside PyTorch's."""
