import gzip
import struct
from fractions import Fraction

import nibabel
import numpy as np
import pytest
from PIL import ExifTags, Image

from mezzo.datasets import medmnist, mnist, nifti, videos
from mezzo.datasets.files import DataError
from mezzo.datasets.picture_files import read_picture
from tests.support import data_set


def write_video(path, frames, codec="ffv1", pixels="yuv420p", times=None, prepare=None):
    """`frames` is uint8 [count, height, width, 3 or 4], and `times` are in tenths of a second."""
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", "avi" if codec == "ffv1" else None) as file:
        size = {"width": frames.shape[2], "height": frames.shape[1]}
        stream = file.add_stream(codec, 10, **size)
        stream.codec_context.pix_fmt = pixels
        if prepare:
            prepare(stream)
        for number, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(picture, "rgba" if pixels == "rgba" else "rgb24")
            frame.pts = times[number] if times else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def write_idx(path, images):
    data = struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def fading(count):
    return (
        np.linspace(0, 250, count)
        .astype(np.uint8)[:, None, None, None]
        .repeat(16, 1)
        .repeat(24, 2)
        .repeat(3, 3)
    )


@pytest.mark.parametrize("length", [1, 4, 200])
def test_a_clip_spans_its_video(length, tmp_path):
    write_video(tmp_path / "at 10:30.avi", fading(length))
    clip = videos.read_clip(tmp_path / "at 10:30.avi", 4, 8)
    assert clip.shape == (3, 4, 8, 8)
    assert clip.mean((0, 2, 3)) == pytest.approx(np.linspace(0, 250 * (length > 1), 4), abs=12)


def test_a_clip_follows_the_clock_where_frames_come_unevenly(tmp_path):
    write_video(tmp_path / "a.mov", fading(6), "png", "rgb24", times=[0, 1, 2, 3, 90, 91])
    assert videos.read_clip(tmp_path / "a.mov", 4, 8)[0, :, 0, 0].tolist() == [0, 150, 150, 250]


def test_wide_pixels_are_shown_wide(tmp_path):
    frames = np.zeros((1, 16, 16, 3), np.uint8)
    frames[:, :, 4:12] = 255

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_video(tmp_path / "a.mov", frames, "png", "rgb24", prepare=widen)
    assert videos.read_clip(tmp_path / "a.mov", 1, 8).min() > 240


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_mirrored_as_it_says(turns, mirrored, tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (1, 8, 8, 3), np.uint8)

    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    write_video(tmp_path / "a.mov", frames, "png", "rgb24", prepare=turn)
    shown = np.rot90(frames[0], turns)[:, :: -1 if mirrored else 1]
    assert (videos.read_clip(tmp_path / "a.mov", 1, 8)[:, 0] == shown.transpose(2, 0, 1)).all()


def test_what_is_transparent_in_a_video_is_white(tmp_path):
    frames = np.zeros((1, 8, 8, 4), np.uint8)
    frames[:, 4:, :, 3] = 255
    write_video(tmp_path / "a.mov", frames, "png", "rgba")
    assert videos.read_clip(tmp_path / "a.mov", 1, 8)[0, 0, :, 0].tolist() == [255] * 4 + [0] * 4


def test_a_video_that_is_cut_short_is_refused(tmp_path):
    path = tmp_path / "a.avi"
    write_video(path, np.random.default_rng(0).integers(0, 255, (9, 64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=r"a\.avi is damaged or cut short"):
        videos.read_clip(path, 4, 8)


def test_videos_are_found_by_class_and_split(tmp_path, capsys):
    for name in [
        "Train/car/1.AVI",
        "Train/train/2.avi",
        "Train/train/old/3.avi",
        "val/Train/4.avi",
        "Testing/car/5.MTS",
    ]:
        write_video(tmp_path / name, fading(2))
    for name in ["Train/car/notes.txt", "Train/car/._1.AVI"]:
        (tmp_path / name).write_text("not a video")
    data = videos.load_videos(tmp_path, 2, 8)
    assert "not reading Train/car/notes.txt\n" in capsys.readouterr().err
    assert data.classes == videos.load_videos(tmp_path / "Train", 2, 8).classes == ["car", "train"]
    assert {k: v.labels.tolist() for k, v in data.splits.items()} == {
        "train": [0, 1, 1],
        "valid": [1],
        "test": [0],
    }


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ((5, 6), (1, 1, 5, 6)),
        ((5, 6, 3), (3, 1, 5, 6)),
        ((4, 5, 6), (1, 4, 5, 6)),
        ((4, 5, 6, 3), (3, 4, 5, 6)),
    ],
)
def test_medmnist_images_become_volumes(stored, expected, tmp_path):
    labels = np.array([[7], [3]] * 10)
    np.savez(tmp_path / "x.npz", train_images=np.ones((20, *stored), np.uint8), train_labels=labels)
    data = medmnist.load_medmnist(tmp_path / "x.npz")
    assert data.classes == ["3", "7"]
    assert data.splits["train"].volumes.shape == (18, *expected)
    assert data.splits["valid"].labels.tolist() == [1, 0]


@pytest.mark.parametrize("prefix", ["val", "Valid", "VALIDATION"])
def test_validation_arrays_go_by_any_usual_name(prefix, tmp_path):
    held = {f"{prefix}_images": np.ones((3, 5, 6)), f"{prefix}_labels": [1, 1, 0]}
    np.savez(tmp_path / "x.npz", train_images=np.ones((2, 5, 6)), train_labels=[0, 1], **held)
    assert medmnist.load_medmnist(tmp_path / "x.npz").splits["valid"].labels.tolist() == [1, 1, 0]


def test_a_scan_that_is_there_packed_and_unpacked_counts_once(tmp_path):
    for name in ("a.nii", "a.nii.gz", "b.nii.gz"):
        nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 2)), np.eye(4)), tmp_path / name)
    assert len(nifti.load_volumes(tmp_path)) == 2


@pytest.mark.parametrize("name", ["a.NII.GZ", "a.Nii.gz", "a.nii.Gz", "a.Nii"])
@pytest.mark.parametrize("version", [1, 2])
def test_an_ending_in_any_letter_case(tmp_path, name, version):
    values = np.arange(8.0).reshape(2, 2, 2)
    kind = getattr(nibabel, f"Nifti{version}Image")
    nibabel.save(kind(values, np.eye(4)), tmp_path / name.lower())
    (tmp_path / name.lower()).rename(tmp_path / name)
    (volume,) = nifti.load_volumes(tmp_path)
    np.testing.assert_allclose(volume, values / 7, rtol=1e-6)


def test_a_photograph_is_read_upright(tmp_path):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6)
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6  # Stored a quarter turn to the left.
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=tags)
    assert (read_picture(tmp_path / "a.png", 4, 6) == upright).all()


RAMP = np.array([[0, 16384, 32768, 65535]], np.uint16)
INK = np.array([[[0, 255], [0, 191], [0, 127], [0, 0]]], np.uint8)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("deep.png", RAMP, {}),
        ("deep.tif", RAMP.astype(">u2"), {}),
        ("deep.pgm", RAMP, {}),
        ("float.tif", RAMP / np.float32(65535), {}),
        ("grey-alpha.png", INK, {}),
        ("rgba.png", INK[..., [0, 0, 0, 1]], {}),
        ("keyed.png", np.array([[0, 64, 128, 7]], np.uint8), {"transparency": 7}),
        ("keyed.gif", np.array([[0, 64, 128, 7]], np.uint8), {"transparency": 7}),
    ],
)
def test_a_picture_is_read_as_a_viewer_shows_it(name, pixels, options, tmp_path):
    Image.fromarray(pixels).save(tmp_path / name, **options)
    assert read_picture(tmp_path / name, 1, 4).tolist() == [[0, 64, 128, 255]]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_picture_without_a_known_white_is_refused(dtype, tmp_path):
    Image.fromarray(RAMP.astype(dtype)).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match=r"a\.tif .* save it in 8 or 16 bits"):
        read_picture(tmp_path / "a.tif", 1, 4)


@pytest.mark.parametrize(
    ("kind", "name"), [("Nifti1Image", "a.nii"), ("Nifti2Image", "a.nii"), ("Nifti1Pair", "a.hdr")]
)
def test_a_scan_keeps_its_header(kind, name, tmp_path):
    values = np.arange(120).reshape(2, 3, 4, 5) / 8
    image = getattr(nibabel, kind)(values, None, dtype=np.int16)
    image.set_qform(np.diag([2, 2, 3, 1]), "scanner")
    image.set_sform(np.diag([-2, 2, 3, 1]), "mni")
    image.header.set_zooms((2, 2, 3, 2.5))
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = b"rest"
    nibabel.save(image, tmp_path / name)
    scan = nifti.read_scan(tmp_path / name)
    scan.save_like(scan.volumes, tmp_path / "b.nii.gz")
    saved = nibabel.load(tmp_path / "b.nii.gz")
    assert saved.get_fdata() == pytest.approx(values, abs=1e-3)
    for field in ("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "descrip"):
        assert (saved.header[field] == image.header[field]).all(), field


def test_pairs_of_files_are_scans_too(tmp_path, capsys):
    for name in ("a.nii", "b.hdr", "c.hdr.gz"):
        nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 2)), np.eye(4)), tmp_path / name)
    (tmp_path / "d.dcm").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(nifti.load_volumes(tmp_path)) == 3
    assert capsys.readouterr().err == f"note: {tmp_path}: not reading d.dcm\n"


def test_several_labels_for_an_image_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", train_images=np.ones((4, 5, 6)), train_labels=np.ones((4, 14)))
    with pytest.raises(DataError, match=r"train_labels in .*x.npz is \[4, 14\], not one class"):
        medmnist.load_medmnist(tmp_path / "x.npz")


@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 5, 6, 2), (4, 5)])
def test_a_scan_is_turned_upright_and_saved_as_it_was(shape, tmp_path):
    values = np.arange(np.prod(shape), dtype=np.int16).reshape(shape) - 20
    affine = np.array([[0, 2, 0, 5], [-1, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / "a.nii")
    scan = nifti.read_scan(tmp_path / "a.nii")
    assert scan.volumes.shape[1:3] == (5, 4)
    assert (scan.volumes.min(), scan.volumes.max()) == (0, 1)
    assert scan.volumes[0, 0, -1, 0] == 0
    scan.save_like(scan.volumes, tmp_path / "b.nii.gz")
    saved = nibabel.load(tmp_path / "b.nii.gz")
    assert saved.get_fdata() == pytest.approx(values, abs=1e-3)
    assert saved.affine == pytest.approx(affine)


def test_mnist_files_are_found_packed_or_not(tmp_path):
    images = np.arange(20 * 6, dtype=np.uint8).reshape(20, 2, 3)
    for name in ["train-images-idx3-ubyte", "train-images-idx3-ubyte.gz", "t10k-images.idx3-ubyte"]:
        write_idx(tmp_path / name, images)
    splits = mnist.load_mnist(tmp_path)
    assert {name: len(x) for name, x in splits.items()} == {"train": 18, "valid": 2, "test": 20}
    assert (splits["test"] == images).all()


@pytest.mark.parametrize(
    "contents", [b"", b"<html>Not found</html>", gzip.compress(bytes(900), mtime=0)[:-9]]
)
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.npz", medmnist.load_medmnist),
        ("a.nii.gz", nifti.read_scan),
        ("a.mp4", lambda path: videos.read_clip(path, 2, 8)),
        ("a-idx3-ubyte.gz", mnist.read_images),
    ],
)
def test_an_unreadable_file_is_named(name, read, contents, tmp_path):
    if name.endswith(".mp4"):
        pytest.importorskip("av")
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)


def test_the_real_files_have_their_published_sizes():
    vessels = medmnist.load_medmnist(data_set("vesselmnist3d") / "vesselmnist3d.npz")
    assert [split.labels.sum() for split in vessels.splits.values()] == [150, 22, 43]
    assert (197, 233, 189) in [volume.shape for volume in nifti.load_volumes(data_set("brain_t1"))]
    assert mnist.load_mnist(data_set("mnist"))["train"].shape[1:] == (28, 28)
