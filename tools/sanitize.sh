#!/bin/sh
# Builds the C++ tests with the sanitizers that are named as for -fsanitize, and runs them.
set -eu
folder=${BUILD:-build}/sanitize-$(echo "$1" | tr , -)
# The header libraries are Python packages.
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cmake -S . -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_PREFIX_PATH="$packages" \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$1 -fno-sanitize-recover=all" \
  -DMEZZO_TESTS=ON -DMEZZO_EXAMPLES=OFF -DMEZZO_PYTHON=OFF -DMEZZO_CUDA=OFF
cmake --build "$folder"
"$folder/bin/mezzo_tests" --gtest_brief=1
