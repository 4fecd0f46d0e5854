"""`torch.utils.flop_counter`, on Mezzo's profiler."""

import contextlib
import itertools
from collections import Counter, defaultdict
from typing import Any, Self

from mezzo import _C, auto_capture, profiler
from mezzo.compat.surface import member_of
from mezzo.nn.modules.module import register_module_forward_pre_hook


@member_of("torch.utils.flop_counter")
class FlopCounterMode:
    """Counts the operations of products, convolutions and attention, by module and primitive."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._open = contextlib.ExitStack()
        if _C.is_queueing():  # Capture would fuse the work, and leave out what nothing reads.
            auto_capture(False)
            self._open.callback(auto_capture)
        self._called: list[str] = []
        hook = register_module_forward_pre_hook(lambda m, _: self._called.append(type(m).__name__))
        self._open.callback(hook.remove)
        self._profile = self._open.enter_context(profiler.profile())
        return self

    def __exit__(self, *error: object) -> None:
        self._open.close()
        for event in (x for x in self._profile.events() if x.flops):
            path = [*self._called[:1], *filter(None, event.module.split("."))]
            for name in ("Global", *itertools.accumulate(path, "{}.{}".format)):
                self.flop_counts[name][event.name] += event.flops
        if self.display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        rows = (x for x in self.flop_counts.items() if x[0].count(".") < (depth or self.depth))
        return "\n".join(f"{counts.total():>20,}  {name}" for name, counts in rows)
