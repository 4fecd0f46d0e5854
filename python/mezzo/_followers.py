"""The optimizers, schedulers and scalers of this process, under names that all ranks agree on.

A rank that has sat steps out finds them here, to bring them up to date.
"""

import collections
import weakref
from typing import Any

Name = tuple[str, int]

living: weakref.WeakValueDictionary[Name, Any] = weakref.WeakValueDictionary()
_made: collections.Counter[str] = collections.Counter()


def enrol(kind: str, follower: object) -> None:
    _made[kind] += 1
    living[kind, _made[kind]] = follower
