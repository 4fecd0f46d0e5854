"""Builds the manual, and references of the Python and C++ interfaces, into one searchable site.

python tools/make_site.py build/docs
"""

import argparse
import re
import shutil
import subprocess
from pathlib import Path

from sphinx.cmd.build import build_main

ROOT = Path(__file__).parents[1]
#: The manual, and the files that it links to.
COPIED = (
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "docs",
    "benchmarks",
    "examples",
)
PYTHON_MODULES = (
    "mezzo mezzo.nn mezzo.nn.functional mezzo.nn.init mezzo.nn.utils mezzo.nn.parallel mezzo.optim "
    "mezzo.optim.lr_scheduler mezzo.amp mezzo.autograd mezzo.cuda mezzo.utils.data "
    "mezzo.distributed mezzo.distributions mezzo.profiler mezzo.models"
)
#: All but what is private.
CPP_SECTIONS = (
    "innernamespace innerclass func enum typedef var briefdescription detaileddescription "
    "public-type public-func public-attrib public-static-func public-static-attrib protected-func"
)
#: A pattern of headers, or with "+", the headers that one includes.
CPP_PAGES = {
    "Tensors": "core/tensor.h core/shape.h core/scalar.h core/dtype.h core/device.h core/expr.h",
    "Autograd": "autograd/engine.h autograd/function.h autograd/grad_mode.h autograd/checkpoint.h",
    "Operations": "+ops/ops.h",
    "Modules": "+nn/nn.h",
    "Optimizers": "optim/*.h",
    "Mixed precision": "amp/*.h",
    "Capture": "capture/capture.h capture/auto_capture.h capture/step_cache.h capture/stats.h",
    "Data and checkpoints": "data/*.h io/checkpoint.h io/value.h training/*.h",
    "Several devices": "parallel/process_group.h parallel/*data_parallel.h",
    "Profiling": "profiler/profile.h profiler/record_function.h",
    "Models": "models/*.h",
}


def headers_of(patterns: str) -> list[str]:
    headers = []
    for pattern in patterns.split():
        if pattern.startswith("+"):
            headers += re.findall(r'#include "mezzo/(.*)"', (ROOT / pattern[1:]).read_text())
        else:
            headers += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob(pattern))
    return headers


def heading(title: str, underline: str) -> str:
    return f"{title}\n{underline * len(title)}\n\n"


def flat_name(header: str) -> str:
    """Breathe finds a file by its name alone, and two folders may have the same one."""
    return header.replace("/", "-")


def cpp_pages() -> dict[str, str]:
    """A header is on the first page that asks for it."""
    directive = f".. doxygenfile:: {{}}\n   :sections: {CPP_SECTIONS}\n\n"
    pages, listed = dict.fromkeys(CPP_PAGES, ""), set()
    for title, patterns in CPP_PAGES.items():
        for header in (x for x in headers_of(patterns) if x not in listed):
            listed.add(header)
            pages[title] += heading(f"mezzo/{header}", "-") + directive.format(flat_name(header))
    return pages


def write_reference(source: Path, language: str, pages: dict[str, str]) -> list[str]:
    """Returns the names of the pages."""
    names = [f"reference/{language}-{title.lower().replace(' ', '-')}" for title in pages]
    for name, (title, body) in zip(names, pages.items(), strict=True):
        (source / f"{name}.rst").write_text(heading(title, "=") + body)
    return names


def run_doxygen(folder: Path) -> None:
    (folder / "headers").mkdir(exist_ok=True)
    for header in headers_of(" ".join(CPP_PAGES.values())):
        # A comment on a namespace is about this header, and not all that share the namespace.
        code = (ROOT / header).read_text()
        code = re.sub(r"(?m)^(///.*\n)+(?=namespace)", r"/// @file\n\g<0>\n", code)
        (folder / "headers" / flat_name(header)).write_text(code)
    settings = {
        "INPUT": "headers",
        "GENERATE_XML": "YES",
        "EXTRACT_ALL": "YES",
        "MACRO_EXPANSION": "YES",
        "QUIET": "YES",
    } | dict.fromkeys(("GENERATE_HTML", "HAVE_DOT", "GENERATE_LATEX", "XML_PROGRAMLISTING"), "NO")
    text = "\n".join(f"{name} = {value}" for name, value in settings.items())
    subprocess.run(["doxygen", "-"], input=text, text=True, cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the site, in html/, and its sources")
    folder = parser.parse_args().folder.resolve()
    source = folder / "source"
    (source / "reference").mkdir(parents=True, exist_ok=True)
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, dirs_exist_ok=True)
        else:
            shutil.copy(ROOT / name, source)
    run_doxygen(folder)

    readme = (ROOT / "README.md").read_text()
    python_pages = {name: f".. automodule:: {name}\n" for name in PYTHON_MODULES.split()}
    links = re.findall(r"\]\(([\w/-]+)\.md[#)]", readme.partition("## Manual")[2])
    contents = {
        "Manual": list(dict.fromkeys(links)),
        "Python reference": write_reference(source, "python", python_pages),
        "C++ reference": write_reference(source, "cpp", cpp_pages()),
    }
    for caption, names in contents.items():
        readme += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *names, "```\n"])
    (source / "README.md").write_text(readme)
    options = ["--quiet", "--fail-on-warning", "--conf-dir", str(source / "docs")]
    if status := build_main([*options, str(source), str(folder / "html")]):
        raise SystemExit(status)
    shutil.copy(folder / "html/README.html", folder / "html/index.html")
    print(f"Open {folder / 'html/index.html'}")


if __name__ == "__main__":
    main()
