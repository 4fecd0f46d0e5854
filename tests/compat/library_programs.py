"""Uses of PyTorch's libraries. `python` runs this first, and then `mezzo run` does.

    -m tests.compat.library_programs FOLDER OUTPUT DEVICE [NAME...]

The first run leaves its weights in FOLDER for the second. Models train on DEVICE. Each case imports
what it needs, so that one library's fault fails only its own cases.
"""

import functools
import importlib
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from tests.compat import pytorch_programs  # noqa: F401  # It adds its cases.
from tests.compat.cases import CASES, case, integers, noise

STEPS = 5
DEVICE = "cpu"


def share_weights(model, path):
    if path.exists():
        model.load_state_dict(torch.load(path))
    else:
        torch.save(model.state_dict(), path)
    return model


def train(build, loss_of, path):
    model = share_weights(build(), path.with_suffix(".pt")).to(DEVICE)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    optimizer = torch.optim.SGD(model.parameters(), lr=2e-3, momentum=0.9)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def classifier(name, build, *shape):
    def loss_of(model, step):
        logits = model(noise(4, *shape, seed=step % 2).to(DEVICE))
        return F.cross_entropy(logits, integers(5, 4).to(DEVICE))

    CASES[name] = functools.partial(train, build, loss_of)


def vision(module):
    return importlib.import_module(f"torchvision.models.{module}")


def convnext():
    block = vision("convnext").CNBlockConfig
    return vision("convnext").ConvNeXt([block(8, 16, 1), block(16, None, 1)], num_classes=5)


def video_resnet():
    video = vision("video.resnet")
    convs = [video.Conv2Plus1D, video.Conv3DSimple, video.Conv3DNoTemporal, video.Conv3DNoTemporal]
    return video.VideoResNet(video.BasicBlock, convs, [1] * 4, video.R2Plus1dStem, num_classes=5)


def resnet():
    return vision("resnet").ResNet(vision("resnet").Bottleneck, [1] * 4, 5, width_per_group=4)


def vit():
    model = vision("vision_transformer").VisionTransformer(16, 4, 2, 2, 16, 32, num_classes=5)
    nn.init.normal_(model.heads.head.weight)  # At zero, it would hide the rest.
    return model


SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "num_classes": 5}
SWIN |= {"stochastic_depth_prob": 0.0}
classifier("torchvision_resnet", resnet, 3, 64, 64)
classifier("torchvision_vit", vit, 3, 16, 16)
classifier("torchvision_convnext", convnext, 3, 16, 16)
classifier(
    "torchvision_swin",
    lambda: vision("swin_transformer").SwinTransformer([2, 2], window_size=[3, 3], **SWIN),
    *(3, 16, 16),
)
classifier("torchvision_video_resnet", video_resnet, 3, 2, 32, 32)
classifier(
    "torchvision_video_swin",
    lambda: vision("video").SwinTransformer3d([2, 2, 2], window_size=[2, 3, 3], **SWIN),
    *(3, 6, 12, 12),
)


def timm_model(name, **options):
    return importlib.import_module("timm").create_model(name, num_classes=5, **options)


TIMM = {
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_vit3": {"img_size": 64, "depth": 2},
    "test_mambaout": {},
    "xcit_nano_12_p16_224": {"depth": 1},
    "eva02_tiny_patch14_224": {"img_size": 64, "patch_size": 16, "depth": 2},
}
for _name, _options in TIMM.items():
    classifier(f"timm_{_name}", functools.partial(timm_model, _name, **_options), 3, 64, 64)


def language_model(name, kind, **config):
    def build():
        import transformers

        settings = transformers.AutoConfig.for_model(name, vocab_size=50, **config)
        return getattr(transformers, f"AutoModelFor{kind}").from_config(settings)

    def loss_of(model, step):
        ids = integers(50, 3, 8, seed=step % 2).to(DEVICE)
        mask = (torch.arange(8) < torch.tensor([[8], [6], [5]])).to(DEVICE)
        return model(ids, attention_mask=mask.long(), labels=ids.masked_fill(~mask, -100)).loss

    CASES[f"transformers_{name}"] = functools.partial(train, build, loss_of)


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
language_model("bert", "MaskedLM", **SMALL, intermediate_size=32, attention_probs_dropout_prob=0.0)
language_model("gpt2", "CausalLM", **SMALL, bos_token_id=0, eos_token_id=0)
language_model("llama", "CausalLM", **SMALL, intermediate_size=32, num_key_value_heads=2)
language_model("t5", "Seq2SeqLM", **SMALL, d_ff=32, dropout_rate=0.0, decoder_start_token_id=0)


def denoiser():
    from diffusers import UNet2DConditionModel

    blocks = ("CrossAttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "CrossAttnUpBlock2D")
    sizes = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    return UNet2DConditionModel(
        down_block_types=blocks[0], up_block_types=blocks[1], cross_attention_dim=8, **sizes
    )


def denoising_loss(model, step):
    from diffusers import DDPMScheduler

    clean, added = (noise(2, 4, 8, 8, seed=seed).to(DEVICE) for seed in (step % 2, 2))
    times, words = integers(1000, 2).to(DEVICE), noise(2, 5, 8).to(DEVICE)
    noisy = DDPMScheduler().add_noise(clean, added, times)
    return F.mse_loss(model(noisy, times, words).sample, added)


CASES["diffusers_unet"] = functools.partial(train, denoiser, denoising_loss)


def segmenter(name, shape, *args, **options):
    def build():
        return getattr(importlib.import_module("monai.networks.nets"), name)(*args, **options)

    def loss_of(model, step):
        from monai.losses import DiceLoss

        logits = model(noise(2, 1, *shape, seed=step % 2).to(DEVICE))
        return DiceLoss(to_onehot_y=True, softmax=True)(
            logits, integers(3, 2, 1, *shape).to(DEVICE)
        )

    CASES[f"monai_{name}"] = functools.partial(train, build, loss_of)


segmenter("UNet", (8, 8, 8), 3, 1, 3, (4, 8, 8), (2, 2), num_res_units=1)
segmenter("SegResNet", (8, 8, 8), 3, 8, 1, 3, blocks_down=(1, 1), blocks_up=(1,))
segmenter("SwinUNETR", (64, 64), 1, 3, feature_size=12, spatial_dims=2)


def picture(seed=0):
    from PIL import Image

    return Image.fromarray(integers(256, 20, 24, 3, seed=seed).numpy().astype(np.uint8))


@case
def torchvision_data(path):
    from torchvision import datasets, io, transforms, utils

    for index in range(4):
        (folder := path / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        picture(index).save(folder / f"{index}.png")
    steps = [transforms.Resize(16), transforms.CenterCrop(12), transforms.RandomHorizontalFlip(1)]
    steps += [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.2] * 3)]
    data = datasets.ImageFolder(path, transforms.Compose(steps))
    images, labels = next(iter(torch.utils.data.DataLoader(data, 4, num_workers=1)))
    utils.save_image(images, path.with_suffix(".png"), normalize=True, nrow=2)
    return images, labels, io.decode_image(str(path.with_suffix(".png")))


@case
def torchvision_tensor_transforms(path):
    from torchvision import transforms
    from torchvision.transforms import functional, v2

    x = functional.to_tensor(picture())
    corners = [[0, 0], [23, 0], [23, 19], [0, 19]]
    linear = transforms.InterpolationMode.BILINEAR
    results = []
    for kind in (functional, v2.functional):
        results += [kind.resize(x, [9, 11]), kind.rotate(x, 20, linear), kind.adjust_hue(x, 0.1)]
        results += [kind.gaussian_blur(x, [3, 3]), kind.equalize(kind.pil_to_tensor(picture()))]
        results += [kind.perspective(x, corners, [[2, 1], *corners[1:]]), kind.autocontrast(x)]
    for kind in (transforms, v2):
        drawn = [kind.RandomResizedCrop(8), kind.ColorJitter(0.4, 0.4, 0.4, 0.1)]
        drawn += [
            kind.RandAugment(20),
            kind.TrivialAugmentWide(),
            kind.AugMix(),
            kind.PILToTensor(),
        ]
        drawn += [kind.RandAugment(20), kind.ConvertImageDtype(torch.float), kind.RandomErasing(1)]
        results.append(list(kind.Compose(drawn)(picture()).shape))
    return results


@case
def torchvision_v2_with_boxes(path):
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    boxes = tv_tensors.BoundingBoxes([[2.0, 3, 9, 12]], format="XYXY", canvas_size=(20, 24))
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomHorizontalFlip(1)]
    steps += [v2.Resize((10, 12)), v2.Normalize([0.5] * 3, [0.2] * 3)]
    image, boxes = v2.Compose(steps)(picture(), boxes)
    kinds = [type(x).__name__ for x in (image, boxes.clone(), image + 1)]
    return kinds, list(boxes.canvas_size), image + 0, boxes + 0


@case
def torchvision_detection_ops(path):
    from torchvision import ops

    starts, x = noise(30, 2).abs() * 3, noise(1, 2, 9, 9).requires_grad_()
    boxes = torch.cat([starts, starts + 1 + noise(30, 2, seed=1).abs()], 1)
    kept = ops.nms(boxes, noise(30), 0.3)
    pooled = ops.roi_align(x, [boxes[kept[:3]]], 2, sampling_ratio=2)
    pooled.square().sum().backward()
    return kept, pooled.detach(), x.grad


@case
def monai_transforms(path):
    from monai import data, inferers, metrics, transforms

    steps = [transforms.EnsureChannelFirstd("x", channel_dim="no_channel")]
    steps += [transforms.Spacingd("x", (1.5, 1.0, 2.0)), transforms.Orientationd("x", "LPS")]
    steps += [transforms.NormalizeIntensityd("x"), transforms.SpatialPadd("x", (8, 8, 8))]
    samples = [{"x": data.MetaTensor(noise(6, 6, 6, seed=seed))} for seed in range(2)]
    loader = data.DataLoader(data.Dataset(samples, transforms.Compose(steps)), 1, batch_size=2)
    x = next(iter(loader))["x"]
    slid = inferers.sliding_window_inference(x, (4, 4, 4), 2, torch.tanh, mode="gaussian")
    dice = metrics.DiceMetric()(slid > 0.3, x > 0)
    return [y.as_subclass(torch.Tensor) for y in (x, x[1].affine, slid, dice)]


@case
def monai_random_transforms(path):
    from monai import transforms as t

    steps = [t.RandCropByPosNegLabeld(keys := ["x", "y"], "y", (6, 6, 6), num_samples=2)]
    steps += [t.RandRotate90d(keys, 1), t.RandAffined(keys, prob=1, rotate_range=0.3)]
    steps += [t.RandZoomd("x", 1), t.RandGaussianSmoothd("x", prob=1), t.Resized(keys, (4, 4, 4))]
    x = noise(1, 9, 9, 9)
    crops = t.Compose(steps).set_random_state(1)({"x": x, "y": (x > 0).float()})
    return [crop[key].as_tensor() for crop in crops for key in keys]


@case
def einops_layers(path):
    import einops
    from einops.layers.torch import Rearrange

    x = noise(2, 4, 6).requires_grad_()
    y = einops.reduce(Rearrange("b h (w k) -> b k (h w)", k=2)(x), "b k n -> b k", "max")
    einops.einsum(y, einops.repeat(y, "b k -> b k r", r=3), "b k, b k r ->").backward()
    return y.detach(), x.grad


@case
def torchmetrics_values(path):
    import torchmetrics as tm
    from torchmetrics.image import StructuralSimilarityIndexMeasure

    kinds = (tm.Accuracy, tm.F1Score, tm.AUROC, tm.ConfusionMatrix, tm.AveragePrecision)
    metrics = tm.MetricCollection([kind(task="multiclass", num_classes=4) for kind in kinds])
    for seed in range(2):
        metrics(noise(40, 4, seed=seed), integers(5, 40, seed=seed) - 1)
    a, b = noise(2, 1, 16, 16), noise(2, 1, 16, 16, seed=1)
    others = tm.R2Score()(a.flatten(), b.flatten()), StructuralSimilarityIndexMeasure()(a, a + b)
    return metrics.compute(), others


@case
def safetensors_files(path):
    from safetensors import safe_open
    from safetensors.torch import load, load_file, load_model, save, save_file, save_model

    kinds = (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool)
    tensors = {str(kind): (3 * noise(3, 5)).to(kind) for kind in kinds}
    save_file(tensors, path)
    with safe_open(path, "pt") as file:
        results = [load_file(path), load(save(tensors)), file.get_slice("torch.bfloat16")[1:, :2]]
    models = [nn.Sequential(nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 3)) for _ in range(2)]
    for model in models:
        model[1].weight = model[0].weight
    save_model(share_weights(models[0], path.with_suffix(".pt")), tied := f"{path}.tied")
    load_model(models[1], tied)
    return results, sorted(load_file(tied)), models[1].state_dict()


@case
def transformers_round_trip(path):
    """The head is not in the file, and so has to be initialised."""
    import transformers

    config = transformers.LlamaConfig(vocab_size=50, intermediate_size=32, **SMALL)
    model = share_weights(transformers.LlamaForCausalLM(config), path.with_suffix(".pt"))
    model.to(torch.bfloat16).save_pretrained(path)
    narrow = transformers.AutoModelForSequenceClassification.from_pretrained(path)
    wide = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    with torch.no_grad():
        spread = narrow.score.weight.float().std().item()
        return str(narrow.score.weight.dtype), 0.01 < spread < 0.04, wide(integers(50, 2, 6)).logits


@case
def pretrained_distilgpt2(path):
    import transformers

    name = "distilbert/distilgpt2"
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The river", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.save_pretrained(path)
    model = transformers.AutoModelForCausalLM.from_pretrained(path)
    ways = ({}, {"num_beams": 2}, {"do_sample": True, "top_k": 1, "top_p": 0.9})
    return [model.generate(**prompt, max_new_tokens=4, **way) for way in ways]


@case
def pretrained_resnet18(path):
    import timm

    with torch.inference_mode():
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(noise(1, 3, 64, 64))


def exported(model, inputs, others, **options):
    """Under `mezzo run`, ONNX Runtime's outputs for `others`, and otherwise the model's own."""
    if "mezzo" not in sys.modules:
        with torch.no_grad():
            y = model(*others)
        return y if isinstance(y, torch.Tensor) else y[0]
    return torch.onnx.export(model, inputs, **options)(*others)[0]


@case
def onnx_of_transformers_bert(path):
    import transformers

    config = transformers.BertConfig(vocab_size=50, intermediate_size=32, **SMALL)
    model = share_weights(transformers.BertModel(config), path.with_suffix(".pt")).eval()
    ids, mask = integers(50, 3, 9), (torch.arange(9) < torch.tensor([[9], [4], [7]])).long()
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
    return exported(model, (ids[:1, :4], mask[:1, :4]), (ids, mask), dynamic_axes=axes)


@case
def onnx_of_monai_unet(path):
    from monai.networks.nets import UNet

    model = share_weights(UNet(3, 1, 2, (4, 8, 8), (2, 2), 3, 3, 1), path.with_suffix(".pt")).eval()
    return exported(model, (noise(1, 1, 8, 8, 8),), (noise(3, 1, 8, 8, 8, seed=1),))


def replays():
    mezzo = sys.modules.get("mezzo")
    return mezzo._C.auto_capture_stats().replayed if mezzo else 0


def main(folder, output, device, *names):
    global DEVICE
    DEVICE, torch.backends.cudnn.allow_tf32 = device, False
    results = {}
    for name in names or CASES:
        torch.manual_seed(0)
        before = replays()
        try:
            results[name] = {"value": CASES[name](Path(folder) / name)}
        except Exception:
            results[name] = {"error": traceback.format_exc()}
        results[name]["replays"] = replays() - before
    torch.save(results, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
