"""Sets of values, by which a transform or a user's distribution says what it takes and gives."""

from collections.abc import Callable
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.compat import solvers
from mezzo.compat.surface import member_of, provide

_MODULE = "torch.distributions.constraints"
_exported = member_of(_MODULE)


@_exported
class Constraint:
    is_discrete = False
    #: How many of a value's last dimensions make one member.
    event_dim = 0

    def check(self, value: Tensor) -> Any:
        raise NotImplementedError


def _where(holds: Callable[[Tensor], Any], **traits: Any) -> Constraint:
    vars(constraint := Constraint()).update(check=holds, **traits)
    return constraint


@_exported
def greater_than(lower_bound: Any) -> Constraint:
    return _where(lambda x: x > lower_bound, lower_bound=lower_bound)


@_exported
def greater_than_eq(lower_bound: Any) -> Constraint:
    return _where(lambda x: x >= lower_bound, lower_bound=lower_bound)


@_exported
def less_than(upper_bound: Any) -> Constraint:
    return _where(lambda x: x < upper_bound, upper_bound=upper_bound)


@_exported
def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    return _where(lambda x: (x >= lower_bound) & (x <= upper_bound), **bounds)


@_exported
def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    def holds(x: Tensor) -> Any:
        return base_constraint.check(x).all(tuple(range(-reinterpreted_batch_ndims, 0)))

    if reinterpreted_batch_ndims == 0:
        return base_constraint
    event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
    return _where(holds, event_dim=event_dim, is_discrete=base_constraint.is_discrete)


def _is_positive_definite(matrices: Tensor) -> Any:
    least = solvers.eigvalsh(matrices.detach())[..., 0]
    return mezzo.isclose(matrices, matrices.mT, atol=1e-6).flatten(-2).all(-1) & (least > 0)


real, positive, unit_interval = _where(lambda x: x == x), greater_than(0.0), interval(0.0, 1.0)
provide(
    _MODULE,
    real=real,
    real_vector=independent(real, 1),
    positive=positive,
    nonnegative=greater_than_eq(0.0),
    unit_interval=unit_interval,
    boolean=_where(lambda x: (x == 0) | (x == 1), is_discrete=True),
    nonnegative_integer=_where(lambda x: (x % 1 == 0) & (x >= 0), is_discrete=True),
    simplex=_where(lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), event_dim=1),
    positive_definite=_where(_is_positive_definite, event_dim=2),
)
