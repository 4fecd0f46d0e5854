"""The limited-memory BFGS method, which C++ runs on the state that it finds here."""

from collections.abc import Callable
from typing import Any

from mezzo import _C
from mezzo.optim.optimizer import Optimizer, Params, Rate


class LBFGS(Optimizer):
    """A quasi-Newton method for one group. Each step evaluates its closure several times."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = dict(
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )
        super().__init__(params, defaults)
        self._group()

    def _group(self) -> dict[str, Any]:
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS takes one parameter group, not {len(self.param_groups)}")
        group = self.param_groups[0]
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', not {search!r}")
        return group

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` clears the gradients, works out the loss and its gradients, and returns it."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure")
        group = self._group()
        losses: list[Any] = []

        def evaluate() -> float:
            loss = closure()
            if not losses:
                losses.append(loss)
            return float(loss)

        _C.optim.lbfgs_step(group, self.state[group["params"][0]], evaluate)
        return losses[0]
