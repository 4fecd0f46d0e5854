"""Loads a PyTorch program with only its imports changed to Mezzo's."""

from mezzo.bench.portable import load_with_mezzo as load_with_mezzo
