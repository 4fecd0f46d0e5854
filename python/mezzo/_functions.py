"""Top-level functions whose arguments only Python can spell."""

__all__: list[str] = []
