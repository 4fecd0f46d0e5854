"""`torch.hub`'s cache of weights, which is shared with PyTorch."""

import hashlib
import os
import re
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mezzo.compat import serialization
from mezzo.compat.surface import member_of, provide, refuse

# A file's name may hold the start of its SHA-256, as in resnet18-f37072fd.pth.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_chosen: list[str] = []


@member_of("torch.hub")
def _get_torch_home() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    return str(Path(os.environ.get("TORCH_HOME", cache / "torch")).expanduser())


@member_of("torch.hub")
def get_dir() -> str:
    return _chosen[-1] if _chosen else str(Path(_get_torch_home()) / "hub")


@member_of("torch.hub")
def set_dir(d: str | os.PathLike[str]) -> None:
    _chosen[:] = [str(Path(d).expanduser())]


@member_of("torch.hub")
def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """The file appears only once it is whole, and has the hash."""
    target, digest = Path(dst).expanduser(), hashlib.sha256()
    request = urllib.request.Request(url, headers={"User-Agent": "mezzo"})
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder) / target.name
        with urllib.request.urlopen(request) as source, partial.open("wb") as file:
            size = int(source.headers.get("Content-Length", 0))
            with tqdm(total=size, unit="B", unit_scale=True, disable=not progress) as bar:
                while chunk := source.read(1 << 20):
                    digest.update(chunk)
                    bar.update(file.write(chunk))
        if (arrived := partial.stat().st_size) < size:
            raise OSError(f"{url}: only {arrived} of {size} bytes arrived")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"{url}: the hash is {digest.hexdigest()}, not {hash_prefix}...")
        partial.replace(target)


@member_of("torch.hub")
def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Unlike PyTorch's, it runs no code from a download unless it is told to."""
    folder = Path(model_dir or Path(get_dir()) / "checkpoints")
    path = folder / (file_name or Path(urllib.parse.urlparse(url).path).name)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        print(f'Downloading "{url}" to {path}', file=sys.stderr)
        named = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, named[1] if named else None, progress)
    return serialization.load(path, map_location, weights_only=weights_only)


provide("torch.hub", HASH_REGEX=HASH_REGEX, tqdm=tqdm, urlparse=urllib.parse.urlparse)
provide("torch.utils.model_zoo", load_url=load_state_dict_from_url, tqdm=tqdm)
refuse("torch.hub", "running a repository's code; import the model's package", "help list load")
