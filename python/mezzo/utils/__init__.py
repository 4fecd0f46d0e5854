"""Data loading and activation checkpointing."""
