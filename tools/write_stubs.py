"""Writes the type stubs of `mezzo._C` into the package that Python imports."""

import re
from pathlib import Path

import pybind11_stubgen

import mezzo


def as_methods(tensor_class: re.Match[str]) -> str:
    """Tensor has no static methods. The generator takes any function without `self` for one."""
    text = re.sub(r"@staticmethod\s+(def \w+\()input: [^,)]+", r"\1self", tensor_class[0])
    return re.sub(r"(?:@staticmethod\s+)?(def \w+\()\*", r"\1self, *", text)


def main() -> None:
    # It only explains errors. In a stub, it would make every misspelt name pass.
    delattr(mezzo.Tensor, "__getattr__")
    package = Path(mezzo._C.__file__).parent
    pybind11_stubgen.main(["mezzo._C", "--ignore-all-errors", "-o", str(package.parent)])
    stub = package / "_C/__init__.pyi"
    stub.write_text(re.sub(r"(?m)^class Tensor:\n(?: .*\n|\n)+", as_methods, stub.read_text()))


if __name__ == "__main__":
    main()
