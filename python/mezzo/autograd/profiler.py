"""The older spelling of `mezzo.profiler`."""

from typing import Any

from mezzo import profiler as _profiler
from mezzo.profiler import emit_nvtx as emit_nvtx
from mezzo.profiler import record_function as record_function


class profile(_profiler.profile):
    """Watches GPUs only if asked to, and nothing unless it is `enabled`."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        kinds = _profiler.ProfilerActivity
        super().__init__(activities=kinds if use_cuda or use_device else [kinds.CPU], **options)
        self.enabled = enabled

    def start(self) -> None:
        if self.enabled:
            super().start()

    def table(self, *args: Any, **options: Any) -> str:
        """That of `key_averages`."""
        return self.key_averages().table(*args, **options)

    def __str__(self) -> str:
        return self.table() if self.enabled else "<a profile that was not enabled>"
