"""A whole training step of a workload, written once for both libraries."""

from collections.abc import Callable
from typing import Any

from mezzo.bench.modes import PRECISIONS, Mode

# Enough for capture to reach its first replay.
WARM_UP_STEPS = 4
# And then to skip the step's code, if it can.
_STEADY_STEPS = 2 * WARM_UP_STEPS


class Training:
    """`torch` is either library, and `work` one of its workloads."""

    def __init__(self, torch: Any, work: Any, mode: Mode, device: str) -> None:
        self.torch, self.mode, self.device = torch, mode, device
        self.model, self._batch = work.model.to(device), [x.to(device) for x in work.batch]
        self._clip = work.clip
        if "last" in mode and work.volumetric:
            layout = torch.channels_last if self._batch[0].dim() == 4 else torch.channels_last_3d
            self.model.to(memory_format=layout)
            self._batch[0] = self._batch[0].contiguous(memory_format=layout)
        if "compile" in mode:  # torch.compile does not trace recurrent layers: compile the rest.
            part = "score" if hasattr(self.model, "score") else "forward"
            setattr(self.model, part, torch.compile(getattr(self.model, part), dynamic=False))
        self.optimizer = work.optimizer(self.model.parameters())
        if torch.__name__ == "torch" and isinstance(self.optimizer, torch.optim.SGD):
            # Its fused SGD would leave the momentum unset after a skipped first step.
            for parameter in self.model.parameters():
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        # The scale never grows, so it falls exactly when a step is skipped.
        self.scaler = torch.amp.GradScaler(
            device, enabled=mode.precision == "fp16", growth_interval=2**30
        )
        self.step: Callable[[], Any] = self._step
        if "capture" in mode:
            self.step = torch.capture(self._step)

    def _step(self) -> Any:
        torch, precision = self.torch, self.mode.precision
        self.optimizer.zero_grad()
        dtype = getattr(torch, PRECISIONS[precision])
        with torch.autocast(self.device, dtype, enabled=precision != "fp32"):
            loss = self.model(*self._batch)
        self.scaler.scale(loss).backward()
        if self._clip:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def applied_losses(self, count: int) -> list[float]:
        """Runs until `count` steps have not been skipped, and gives their losses."""
        losses: list[float] = []
        while len(losses) < count:
            scale = self.scaler.get_scale()
            loss = self.step().item()
            if self.scaler.get_scale() == scale:
                losses.append(loss)
        return losses

    def warm_up(self) -> None:
        """Afterwards, the peak of memory is that of the steady state."""
        if "graph" in self.mode:
            self._record_graph()
        self.applied_losses(_STEADY_STEPS)
        if "capture" in self.mode and self.step.stats.replayed == 0:  # type: ignore[attr-defined]
            raise RuntimeError("the captured step was never replayed")
        if self.device == "cuda" and "graph" not in self.mode:
            self.torch.cuda.reset_peak_memory_stats()

    def _record_graph(self) -> None:
        cuda = self.torch.cuda
        side, graph = cuda.Stream(), cuda.CUDAGraph()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            for _ in range(3):
                self._step().item()
        # A graph's memory counts as allocated only while it is being recorded.
        cuda.reset_peak_memory_stats()
        with cuda.graph(graph, stream=side):
            loss = self._step()

        def replay() -> Any:
            graph.replay()
            return loss

        self.step = replay
