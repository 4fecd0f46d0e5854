"""Python's spelling of the arguments of activations, norms, attention and losses."""

__all__: list[str] = []
