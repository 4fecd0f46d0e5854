"""Saving and loading."""

__all__: list[str] = []
