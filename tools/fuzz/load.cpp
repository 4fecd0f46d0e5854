// A libFuzzer target: any bytes are either refused with a FormatError, or give a value that
// survives saving and loading unchanged.

#include <cstdlib>

#include "mezzo/io/checkpoint.h"

namespace {

using namespace mezzo;

io::Value loaded(std::span<const std::byte> bytes) {
  return io::load(io::open_memory(bytes), [](const Tensor& tensor, Device) { return tensor; });
}

std::vector<std::byte> saved(const io::Value& value) {
  std::vector<std::byte> bytes;
  io::save(value, [&](auto more) { bytes.insert(bytes.end(), more.begin(), more.end()); });
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  io::Value value;
  try {
    value = loaded(std::as_bytes(std::span(data, size)));
  } catch (const io::FormatError&) {
    return 0;
  }
  const std::vector<std::byte> first = saved(value);
  if (saved(loaded(first)) != first) std::abort();
  return 0;
}
