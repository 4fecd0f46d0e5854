"""A whole training step of a workload, written once for both libraries."""

from collections.abc import Callable
from typing import Any

from mezzo.bench.modes import APEX_LEVELS, PRECISIONS, Mode

# Enough for capture to reach its first replay.
WARM_UP_STEPS = 4
# And then to skip the step's code, if it can.
_STEADY_STEPS = 2 * WARM_UP_STEPS
# Adam's usual 1e-8 is zero in float16.
_FLOAT16_EPSILON = 1e-4


class Training:
    """`torch` is either library, and `work` one of its workloads."""

    def __init__(self, torch: Any, work: Any, mode: Mode, device: str) -> None:
        self.torch, self.mode, self.device = torch, mode, device
        self.model, self._clip = work.model.to(device), work.clip
        batches = [[x.to(device) for x in batch] for batch in (work.batch, *work.later_batches)]
        if "last" in mode and work.volumetric:
            layout = torch.channels_last if work.batch[0].dim() == 4 else torch.channels_last_3d
            self.model.to(memory_format=layout)
            batches = [[x.contiguous(memory_format=layout), *rest] for x, *rest in batches]
        if mode.precision == "half":
            self.model.half()
            batches = [[x.half() if x.is_floating_point() else x for x in xs] for xs in batches]
        if "compile" in mode:  # torch.compile does not trace recurrent layers: compile the rest.
            part = "score" if hasattr(self.model, "score") else "forward"
            setattr(self.model, part, torch.compile(getattr(self.model, part), dynamic=False))
        self.optimizer = work.optimizer(self.model.parameters())
        if torch.__name__ == "torch" and isinstance(self.optimizer, torch.optim.SGD):
            # Its fused SGD would leave the momentum unset after a skipped first step.
            for parameter in self.model.parameters():
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        if not mode.has_master_weights and "eps" in self.optimizer.param_groups[0]:
            self.optimizer.param_groups[0]["eps"] = _FLOAT16_EPSILON
        if mode.precision in APEX_LEVELS:
            level = mode.precision.upper()
            torch.amp.initialize(self.model, self.optimizer, True, level, max_loss_scale=2**16)
        # The scale never grows, so it falls exactly when a step is skipped.
        self.scaler = torch.amp.GradScaler(
            device, enabled=mode.precision == "fp16", growth_interval=2**30
        )
        train = self._apex_step if mode.precision in APEX_LEVELS else self._autocast_step
        #: Takes one batch, where `step` goes through all of them.
        self.train: Any = torch.capture(train) if "capture" in mode else train
        self._batches = batches
        self.step: Callable[[], Any] = self._step

    def _step(self) -> Any:
        for batch in self._batches:
            loss = self.train(*batch)
        return loss

    def _autocast_step(self, *batch: Any) -> Any:
        torch, name = self.torch, PRECISIONS.get(self.mode.precision, "float32")
        self.optimizer.zero_grad()
        with torch.autocast(self.device, getattr(torch, name), enabled=name != "float32"):
            loss = self.model(*batch)
        self.scaler.scale(loss).backward()
        if self._clip:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def _apex_step(self, *batch: Any) -> Any:
        self.optimizer.zero_grad()
        loss = self.model(*batch)
        with self.torch.amp.scale_loss(loss, self.optimizer) as scaled:
            scaled.backward()
        if self._clip:
            self.torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._clip)
        self.optimizer.step()
        return loss.detach()

    def loss_scale(self) -> float:
        if self.mode.precision in APEX_LEVELS:
            return float(self.torch.amp.state_dict()["loss_scaler0"].get("scale", 1))
        return float(self.scaler.get_scale())

    def applied_losses(self, count: int) -> list[float]:
        """Runs until `count` steps have not been skipped, and gives their losses."""
        losses: list[float] = []
        while len(losses) < count:
            scale = self.loss_scale()
            loss = self.step().item()
            if self.loss_scale() >= scale:
                losses.append(loss)
        return losses

    def warm_up(self) -> None:
        """Afterwards, the peak of memory is that of the steady state."""
        if "graph" in self.mode:
            self._record_graph()
        self.applied_losses(_STEADY_STEPS)
        if "capture" in self.mode and self.train.stats.replayed == 0:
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
