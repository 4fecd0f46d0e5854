"""`torch.utils.tensorboard`, on the tensorboard package's own writer."""

import atexit
import io
import os
import socket
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

from mezzo import _C, Tensor
from mezzo._optional import require
from mezzo.compat.surface import member_of

_IMAGES_IN_A_ROW = 8


def _part(name: str) -> Any:
    return require(f"tensorboard.{name}", "SummaryWriter")


def _array(value: Any) -> Any:
    return np.array(_C.values_of(value) if isinstance(value, Tensor) else value)


def _picture(images: Any, dataformats: str) -> Any:
    """Bytes in the order HWC, with a batch laid out as a grid."""
    array, axes = _array(images), dataformats.upper()
    if array.ndim != len(axes):
        raise ValueError(f"an image of shape {list(array.shape)} is not {dataformats}")
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    for missing in set("NC") - set(axes):
        array, axes = array[None], missing + axes
    array = array.transpose([axes.index(axis) for axis in "NHWC"])
    count, height, width, channels = array.shape
    columns = min(count, _IMAGES_IN_A_ROW)
    array = np.pad(array, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    grid = array.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(-1, columns * width, channels).repeat(3 if channels == 1 else 1, axis=2)


@member_of("torch.utils.tensorboard.summary")
def hparams(hparam_dict: Any, metric_dict: Any) -> tuple[Any, Any, Any]:
    """The summaries of an experiment, of the start of its run, and of that run's end."""
    plugin, api = _part("plugins.hparams.summary_v2"), _part("plugins.hparams.api_pb2")
    values = {
        name: x if isinstance(x, bool | int | float | str) else _array(x).item()
        for name, x in hparam_dict.items()
        if x is not None
    }
    metrics = [plugin.Metric(name) for name in metric_dict]
    experiment = plugin.hparams_config_pb(list(map(plugin.HParam, values)), metrics)
    ending = _part("plugins.hparams.plugin_data_pb2").HParamsPluginData(
        session_end_info={"status": api.STATUS_SUCCESS}
    )
    names = _part("plugins.hparams.metadata")
    end = {"tag": names.SESSION_END_INFO_TAG, "metadata": names.create_summary_metadata(ending)}
    return experiment, plugin.hparams_pb(values), type(experiment)(value=[end])


@member_of("torch.utils.tensorboard", "torch.utils.tensorboard.writer")
class SummaryWriter:
    """Writes scalars, histograms, images, figures, text and hyperparameters."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        usual = f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = os.fspath(log_dir or usual)
        self._options = max_queue, flush_secs, filename_suffix
        self._writers: dict[str, Any] = {}
        self._writer(self.log_dir)
        if purge_step is not None:
            log = _part("compat.proto.event_pb2").SessionLog
            self._add_event(self.log_dir, purge_step, None, session_log=log(status=log.START))

    def get_logdir(self) -> str:
        return self.log_dir

    def _writer(self, folder: str) -> Any:
        if folder not in self._writers:
            kind = _part("summary.writer.event_file_writer").EventFileWriter
            writer = self._writers[folder] = kind(folder, *self._options)
            atexit.register(writer.close)  # Many scripts never close theirs.
        return self._writers[folder]

    def _add_event(self, folder: str, step: Any, walltime: float | None, **fields: Any) -> None:
        event = _part("compat.proto.event_pb2").Event
        when = time.time() if walltime is None else walltime
        self._writer(folder).add_event(event(wall_time=when, step=int(step or 0), **fields))

    def _add(self, tag: str, step: Any, walltime: Any, folder: str = "", **value: Any) -> None:
        summary = {"value": [{"tag": tag, **value}]}
        self._add_event(folder or self.log_dir, step, walltime, summary=summary)

    def _get_file_writer(self) -> Self:
        """Loggers add summaries of their own through it."""
        return self

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        self._add_event(self.log_dir, global_step, walltime, summary=summary)

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Any = None, walltime: Any = None
    ) -> None:
        self._add(tag, global_step, walltime, simple_value=float(_array(scalar_value).item()))

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, walltime: Any = None
    ) -> None:
        """Each goes to a run of its own, so that they share one chart."""
        for tag, value in tag_scalar_dict.items():
            folder = f"{self.log_dir}/{main_tag.replace('/', '_')}_{tag}"
            self._add(main_tag, global_step, walltime, folder, simple_value=_array(value).item())

    def add_histogram(
        self, tag: str, values: Any, global_step: Any = None, bins: Any = 64, walltime: Any = None
    ) -> None:
        flat = _array(values).astype(np.float64).ravel()
        counts, edges = np.histogram(flat, 64 if str(bins) == "tensorflow" else bins)
        sums = {"num": flat.size, "sum": flat.sum(), "sum_squares": flat @ flat}
        buckets = {"bucket_limit": edges.tolist(), "bucket": [0, *counts.tolist()]}
        histogram = {"min": flat.min(), "max": flat.max(), **sums, **buckets}
        self._add(tag, global_step, walltime, histo=histogram)

    def _add_png(self, tag: str, step: Any, walltime: Any, png: io.BytesIO) -> None:
        width, height = require("PIL.Image", "logging images").open(png).size
        image = {"width": width, "height": height, "encoded_image_string": png.getvalue()}
        self._add(tag, step, walltime, image=image)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "CHW",
    ) -> None:
        image = require("PIL.Image", "logging images").fromarray(_picture(img_tensor, dataformats))
        image.save(png := io.BytesIO(), "PNG")
        self._add_png(tag, global_step, walltime, png)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: Any = None,
    ) -> None:
        figure.savefig(png := io.BytesIO(), format="png")
        self._add_png(tag, global_step, walltime, png)
        if close:
            require("matplotlib.pyplot", "logging figures").close(figure)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None
    ) -> None:
        summary = _part("plugins.text.summary_v2").text_pb(f"{tag}/text_summary", [text_string])
        self._add_event(self.log_dir, global_step, walltime, summary=summary)

    def add_hparams(
        self, hparam_dict: Any, metric_dict: Any, *, run_name: str = "", global_step: Any = None
    ) -> None:
        folder = str(Path(self.log_dir) / (run_name or str(time.time())))
        for summary in hparams(hparam_dict, metric_dict):
            self._add_event(folder, global_step, None, summary=summary)
        for name, value in metric_dict.items():
            self._add(name, global_step, None, folder, simple_value=_array(value).item())

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("add_graph: Mezzo does not support TorchScript's tracing")

    def flush(self) -> None:
        for writer in self._writers.values():
            writer.flush()

    def close(self) -> None:
        while self._writers:
            _, writer = self._writers.popitem()
            atexit.unregister(writer.close)
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
