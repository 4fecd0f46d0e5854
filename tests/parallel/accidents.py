"""A job in which something goes wrong: `python -m tests.parallel.accidents DEVICE NAME RANK FILE`.

RANK is the culprit, and rank 0 saves a checkpoint in FILE after every step.
"""

import os
import signal
import sys
import time
from datetime import timedelta

import mezzo
import mezzo.distributed as dist
from mezzo import nn
from tests.parallel.networks import batch, made, momentum, trainer

device, accident, culprit, checkpoint = sys.argv[1:]
happens = accident if os.environ["RANK"] == culprit else None
if happens == "never_starts":
    sys.exit(1)
is_about_time = accident in ("never_starts", "is_stuck", "is_frozen")
seconds = {"cpu": 3, "cuda": 12}[device] if is_about_time else 60
dist.init_process_group("gloo" if device == "cpu" else "nccl", timeout=timedelta(seconds=seconds))

module = made(nn.Linear, device, 6, 5 if happens == "has_another_model" else 4)
model = nn.parallel.DistributedDataParallel(module)
step = mezzo.capture(trainer(model, momentum(model)))
for number in range(1, 7):
    if number == 6:
        dist.barrier()  # A host runs ahead of its GPU, and the fifth step is to be whole and saved.
        if happens == "is_killed":
            time.sleep(0.3)  # Until the others are in the all-reduce.
            os.kill(os.getpid(), signal.SIGKILL)
        elif happens == "is_frozen":
            os.kill(os.getpid(), signal.SIGSTOP)
        elif happens == "is_stuck":
            time.sleep(600)
        elif happens == "raises":
            raise KeyError("no such example")
        elif happens == "runs_out":
            break
        elif accident == "sends_another_shape":
            dist.all_reduce(mezzo.ones(3 if happens else 2, device=device))
        elif accident == "sends_a_longer_message":
            dist.send(mezzo.ones(3, device=device), 0) if happens else dist.recv(
                mezzo.ones(2, device=device), 1
            )
    step(batch(number, device))
    if dist.get_rank() == 0:
        mezzo.save({"step": number, "model": model.state_dict()}, checkpoint)
