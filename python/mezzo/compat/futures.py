"""`torch.futures`, on Python's own."""

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mezzo.compat.surface import member_of

Value = TypeVar("Value")


@member_of("torch", "torch.futures")
class Future(Generic[Value]):
    def __init__(self, *, devices: Any = None) -> None:
        self._future = future = concurrent.futures.Future[Value]()
        self.done, self.wait, self.value = future.done, future.result, future.result
        self.set_result, self.set_exception = future.set_result, future.set_exception

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self._future.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Any], Any]) -> "Future[Any]":
        chained: Future[Any] = Future()

        def finish(done: Any) -> None:
            try:
                chained.set_result(callback(done))
            except Exception as error:
                chained.set_exception(error)

        self.add_done_callback(finish)
        return chained


@member_of("torch.futures")
def wait_all(futures: Sequence[Future[Value]]) -> list[Value]:
    return [future.wait() for future in futures]


@member_of("torch.futures")
def collect_all(futures: Sequence[Future[Value]]) -> Future[list[Future[Value]]]:
    collected: Future[list[Future[Value]]] = Future()

    def follow(position: int) -> None:
        pending = (i for i in range(position, len(futures)) if not futures[i].done())
        if (first := next(pending, None)) is None:
            collected.set_result(list(futures))
        else:
            futures[first].add_done_callback(lambda _: follow(first + 1))

    follow(0)
    return collected
