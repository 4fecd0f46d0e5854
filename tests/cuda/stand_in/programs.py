"""What runs on the stand-in's two GPUs: `python -m tests.cuda.stand_in.programs NAME`."""

import gc
import os
import sys
import threading

import mezzo
import mezzo.distributed as dist
from mezzo import nn


def mark(name):
    os.write(1, f"mark {name}\n".encode())


class Gains(nn.Module):
    """It needs neither cuBLAS nor cuDNN, which have no stand-in."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Parameter(mezzo.ones(4)) for _ in range(2))

    def forward(self, x):
        return x * self.first * self.second


def on_a_new_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def a_rank():
    mezzo.manual_seed(0)
    assert mezzo.cuda.get_device_name(0) == "Stand-in"
    assert [mezzo.cuda.get_device_capability(i) for i in (0, 1)] == [(9, 0)] * 2
    dist.init_process_group("nccl")
    pinned, event = mezzo.ones(2, 4).pin_memory(), mezzo.cuda.Event()
    x = pinned.cuda()
    event.record()
    stream = mezzo.cuda.current_stream()
    for work in (pinned.zero_, event.query, event.synchronize, stream.synchronize, x.cpu):
        on_a_new_thread(work)
    pinned.cuda()
    del pinned
    on_a_new_thread(mezzo.ones(4).pin_memory)
    model = nn.parallel.DistributedDataParallel(Gains().cuda(), init_sync=False, bucket_cap_mb=1e-5)

    @mezzo.capture
    def step(x):
        model.zero_grad()
        model(x).sum().backward()

    for _ in range(5):
        step(x)
    mark("replay")
    step(x)
    mark("end")


def copies():
    x, y = mezzo.arange(4.0).to("cuda:0"), mezzo.zeros(4).to("cuda:1")
    mark("copies")
    y.copy_(x)
    y.copy_(x)
    mark("end")
    assert y.tolist() == [0, 1, 2, 3]


def data_parallel():
    module, seen = Gains().cuda(), set()
    module.register_forward_hook(
        lambda _, args, y: seen.add((y.device.index, mezzo.empty(1, device="cuda").device.index))
    )
    model = nn.DataParallel(module)
    model(mezzo.ones(4, 4).cuda()).sum().backward()
    assert seen == {(0, 0), (1, 1)}
    with mezzo.cuda.device(1):
        assert mezzo.cuda.current_device() == 1
    assert mezzo.cuda.current_device() == 0
    mark("drop")
    del model
    gc.collect()
    mark("end")


def memory_and_streams():
    cuda, size = mezzo.cuda, 64 << 20
    mezzo.empty(size, dtype=mezzo.uint8, device="cuda:1")
    with cuda.device(1):
        cuda.empty_cache()
    assert cuda.memory_reserved(1) < size <= cuda.max_memory_reserved(1)
    cuda.reset_peak_memory_stats(1)
    assert cuda.max_memory_reserved(1) == cuda.memory_reserved(1)
    mark("asking")
    free, total = cuda.mem_get_info(1)
    mark("end")
    assert 0 < free < total
    with cuda.stream(side := cuda.Stream()):
        assert cuda.current_stream() == side != cuda.default_stream()
    assert cuda.current_stream() == cuda.default_stream()


def switches():
    gpu = mezzo.cuda.get_device_properties(2)
    assert (gpu.name, gpu.major, gpu.minor) == ("Stand-in as sm_86", 8, 6)
    assert (gpu.multi_processor_count, gpu.shared_memory_per_block_optin) == (82, 99 << 10)
    assert mezzo.cuda.device_count() == 3 and gpu.uuid == mezzo.cuda.get_device_properties(0).uuid
    assert mezzo.ones(1).to("cuda:2").to("cuda:0").item() == 1


if __name__ == "__main__":
    globals()[sys.argv[1]]()
