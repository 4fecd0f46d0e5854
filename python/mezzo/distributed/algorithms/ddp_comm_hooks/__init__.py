"""What `DistributedDataParallel.register_comm_hook` takes."""

from mezzo.distributed.algorithms.ddp_comm_hooks import default_hooks as default_hooks
