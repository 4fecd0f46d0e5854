"""The ways to run a workload: a precision, and options joined to it by "+"."""

from dataclasses import dataclass

PRECISIONS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp8": "float8"}
#: In float16, as is "half", which is `model.half()`. PyTorch has only that one.
APEX_LEVELS = ("o1", "o2", "o3")
_PRECISIONS = {
    "mezzo": (*PRECISIONS, *APEX_LEVELS, "half"),
    "pytorch": ("bf16", "fp16", "fp32", "half"),
}
_OPTIONS = {
    # "untuned" leaves `cudnn.benchmark` off, and "native" takes the C++ reference model.
    "mezzo": ("untuned", "native", "capture"),
    # Channels-last pictures and volumes, torch.compile, and the whole step as one CUDA graph.
    "pytorch": ("untuned", "last", "compile", "graph"),
}

# FP8 has to be asked for, as it trains less exactly and not every GPU has it.
MEZZO_MODES = [kind + option for kind in ("bf16", "fp16", "fp32") for option in ("", "+capture")]

# PyTorch 2.11 on an H100: its fastest mode of all, and the faster of plain fp16 and bf16.
PYTORCH_MODES = {
    "bert": {"best": "bf16+compile+graph", "eager": "bf16"},
    "bert-mlm": {"best": "bf16+compile+graph", "eager": "bf16"},
    "lstm": {"best": "fp16+compile+graph", "eager": "bf16"},
    "seq2seq": {"best": "fp16+compile+graph", "eager": "fp16"},
    "seq2seq-batched": {"best": "fp16+compile+graph", "eager": "bf16"},
    "resnet3d": {"best": "fp16+last+compile+graph", "eager": "fp16"},
    "resnext3d": {"best": "bf16+compile+graph", "eager": "fp16"},
    # torch.compile takes two minutes here, and only draws level with channels-last.
    "vqvae": {"best": "fp16+last+graph", "eager": "fp16"},
    "thin-conv3d": {"best": "fp16+last+graph", "eager": "bf16"},
    "gpt2": {"best": "bf16+compile+graph", "eager": "bf16"},
    "llama": {"best": "bf16+compile+graph", "eager": "bf16"},
    "vit": {"best": "bf16+compile+graph", "eager": "bf16"},
    "bert-classic": {"best": "bf16+compile+graph", "eager": "bf16"},
    "translator": {"best": "bf16+compile+graph", "eager": "bf16"},
    "attention-rnn": {"best": "bf16+compile+graph", "eager": "bf16"},
    "seq2seq-reported": {"best": "fp16+compile+graph", "eager": "fp16"},
    "resnet50": {"best": "bf16+last+compile+graph", "eager": "bf16"},
    "convnext": {"best": "bf16+last+compile+graph", "eager": "bf16"},
    "unet3d": {"best": "bf16+last+compile+graph", "eager": "bf16"},
    "diffusion": {"best": "bf16+last+compile+graph", "eager": "bf16"},
    "graph": {"best": "bf16+compile+graph", "eager": "bf16"},
}
WORKLOADS = list(PYTORCH_MODES)
#: The forms of benchmarks/reported.py run only if named. Each is judged as the workload beside it.
REPORTED_FORMS = {"lstm-buckets": "lstm", "vqvae-reported": "vqvae"}

FAMILIES = {
    "transformers": ["bert", "bert-mlm", "bert-classic", "gpt2", "llama", "vit", "translator"],
    "recurrent": ["lstm", "seq2seq", "seq2seq-batched", "seq2seq-reported", "attention-rnn"],
    "pictures": ["resnet50", "convnext", "diffusion"],
    "volumes": ["resnet3d", "resnext3d", "unet3d", "vqvae", "thin-conv3d"],
    "graphs": ["graph"],
}
#: The workloads of benchmarks/workloads.py are the classic ones.
GROUPS = FAMILIES | {"classic": WORKLOADS[:9], "everyday": WORKLOADS[9:]}


def workloads_named(names: list[str]) -> list[str]:
    """Each name is that of a workload or of a group. None means all."""
    for name in names:
        if name not in (*WORKLOADS, *REPORTED_FORMS, *GROUPS):
            raise ValueError(
                f"there is no workload '{name}'; choose from {', '.join(WORKLOADS)}, "
                f"or the groups {', '.join(GROUPS)}"
            )
    chosen = [workload for name in names for workload in GROUPS.get(name, [name])]
    return list(dict.fromkeys(chosen or WORKLOADS))


@dataclass(frozen=True)
class Mode:
    precision: str
    options: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, library: str) -> "Mode":
        precision, *options = text.lower().split("+")
        precisions, known = _PRECISIONS[library], _OPTIONS[library]
        if precision not in precisions or not set(options) <= set(known):
            raise ValueError(
                f"{library} has no mode '{text}': a mode is one of {', '.join(precisions)}, "
                f"followed by any of {', '.join('+' + option for option in known)}"
            )
        return cls(precision, tuple(option for option in known if option in options))

    @property
    def has_master_weights(self) -> bool:
        return self.precision not in ("o3", "half")

    @property
    def reference(self) -> "Mode":
        """The mode whose losses and gradients this one must follow."""
        return Mode("fp32", tuple(option for option in self.options if option != "capture"))

    def __contains__(self, option: str) -> bool:
        return option in self.options

    def __str__(self) -> str:
        return "+".join((self.precision, *self.options))
