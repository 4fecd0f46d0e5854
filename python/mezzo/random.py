"""Seeds and random state, which `mezzo` itself exports too."""

from mezzo._C.functions import manual_seed as manual_seed
from mezzo._random import get_rng_state as get_rng_state
from mezzo._random import initial_seed as initial_seed
from mezzo._random import seed as seed
from mezzo._random import set_rng_state as set_rng_state
