"""Readers for the data that `mezzo train` takes."""
