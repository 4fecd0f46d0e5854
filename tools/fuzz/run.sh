#!/bin/sh
# run.sh [SECONDS]: fuzzes the checkpoint readers under ASan and UBSan. It needs clang++, PyTorch,
# and a finished build in $BUILD, whose library supplies the tensors; io/ is compiled afresh.
set -eu
cd "$(dirname "$0")/../.."
build=$(realpath "${BUILD:-build}")
work=$build/fuzz
json=$(sed -n 's/^MEZZO_JSON_INCLUDE:PATH=//p' "$build/CMakeCache.txt")
mkdir -p "$work/corpus"

# As one unit, so that the standard library is parsed once.
printf '#include "%s"\n' io/value.cpp io/json.cpp io/safetensors.cpp io/structure.cpp \
  io/checksum.cpp io/checkpoint.cpp io/torch/*.cpp tools/fuzz/load.cpp |
  "${CLANG:-clang++}" -x c++ - -std=c++20 -O1 -gline-tables-only -I. -I"$build/include" \
    -idirafter "$json" -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -L"$build/lib" -lmezzo -lz -Wl,-rpath,"$build/lib" -o "$work/load"

python tools/fuzz/torch_seeds.py "$work/corpus"
cp tests/io/version_1.safetensors "$work/corpus/"
printf '\100\0\0\0\0\0\0\0%-64sabcd' '{"x":{"dtype":"U8","shape":[2,2],"data_offsets":[0,4]}}' \
  >"$work/corpus/foreign"
printf '\200\0\0\0\0\0\0\0%-128s' \
  '{"__metadata__":{"mezzo.version":"1","mezzo.structure":"[1,{\"dict\":[[2,0.5]]}]"}}' \
  >"$work/corpus/plain"
MEZZO_NO_CACHING=1 "$work/load" -max_total_time="${1:-60}" -timeout=5 -print_final_stats=1 \
  -dict=tools/fuzz/load.dict -artifact_prefix="$work/" "$work/corpus"
