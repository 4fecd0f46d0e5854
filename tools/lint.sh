#!/bin/bash
# Checks formatting, clang-tidy, ruff and mypy, on a finished build. With --format, only formats.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${BUILD:-build}
llvm=${LLVM_VERSION:-22}

files() { git ls-files --cached --others --exclude-standard "$@"; }

tools/need.sh "clang-format-$llvm" command -v "clang-format-$llvm"
if [ "${1:-}" = --format ]; then
  files '*.h' '*.cpp' '*.cuh' | xargs "clang-format-$llvm" -i
  ruff check --quiet --select I --fix .
  exec ruff format --quiet .
fi
files '*.h' '*.cpp' '*.cuh' | xargs "clang-format-$llvm" --dry-run --Werror
ruff format --check .
ruff check .
MYPYPATH=$build/package mypy -p mezzo
MYPYPATH=$build/package mypy tools
MYPYPATH=$build/package mypy --config-file benchmarks/mypy.ini benchmarks

tools/need.sh "clang-tidy-$llvm" command -v "clang-tidy-$llvm"
tools/need.sh "clang-$llvm" command -v "clang++-$llvm"
flags=(-std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
  -Wno-deprecated-declarations "-I$build/include")
# The build knows where each library's headers are.
for folder in $(grep -oE -- '-isystem [^ ]+' "$build/compile_commands.json" | cut -d' ' -f2 | sort -u); do
  flags+=(-isystem "$folder")
done

# tidy NAME HEADERS FILE...: parsing library headers is nearly all the time, so each group of files
# shares a precompiled copy of them.
tidy() {
  local header=$build/tidy-$1.h
  printf '#include <%s>\n' algorithm atomic cmath functional map memory mutex optional set span sstream \
    string unordered_map variant vector $2 >"$header"
  shift 2
  "clang++-$llvm" "${flags[@]}" -fpch-instantiate-templates -x c++-header "$header" -o "$header.pch"
  printf '%s\n' "$@" |
    xargs -P "$(nproc)" -I{} "clang-tidy-$llvm" --quiet {} -- "${flags[@]}" -include-pch "$header.pch"
}

sources=$(files '*.cpp' | grep -E "${TIDY_ONLY:-.}")
[ -e "$build/lib/libmezzo_cuda.so" ] || sources=$(grep -v cuda/ <<<"$sources")
status=0
tidy python "pybind11/pybind11.h pybind11/stl.h" $(grep ^python/ <<<"$sources") || status=1
tidy tests gtest/gtest.h $(grep ^tests/ <<<"$sources") || status=1
tidy library "" $(grep -vE '^(python|tests)/' <<<"$sources") || status=1
exit $status
