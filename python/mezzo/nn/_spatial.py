"""Python's spelling of the arguments of spatial functions."""

__all__: list[str] = []
