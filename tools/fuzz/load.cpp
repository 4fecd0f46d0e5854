// A libFuzzer target: any bytes are either refused with a FormatError, or give a value that
// survives saving and loading unchanged, in both formats.

#include <cstdlib>

#include "mezzo/io/checkpoint.h"

namespace {

using namespace mezzo;

io::Value loaded(std::span<const std::byte> bytes) {
  return io::load(io::open_memory(bytes), [](const Tensor& tensor, Device) { return tensor; });
}

std::vector<std::byte> saved(const io::Value& value, io::Format format) {
  std::vector<std::byte> bytes;
  io::save(value, [&](auto more) { bytes.insert(bytes.end(), more.begin(), more.end()); },
           {.format = format});
  return bytes;
}

/// A view can be far larger than its file, and saving it makes a copy.
double elements_in(const io::Value& value) {
  if (const auto* tensor = value.get_if<Tensor>()) return static_cast<double>(tensor->numel());
  double count = 1;
  if (const auto* dict = value.get_if<io::Dict>()) {
    for (const auto& entry : *dict) count += elements_in(entry.second);
  } else if (value.get_if<io::List>() != nullptr || value.get_if<io::Tuple>() != nullptr) {
    for (const io::Value& item : value.items()) count += elements_in(item);
  }
  return count;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr auto kSafetensors = io::Format::kSafetensors;
  io::Value value;
  std::vector<std::byte> first;
  try {
    value = loaded(std::as_bytes(std::span(data, size)));
    if (elements_in(value) > 1e4) return 0;
    first = saved(value, kSafetensors);
  } catch (const io::FormatError&) {
    return 0;
  } catch (const ValueError&) {
    // Only the files of torch.save hold what cannot be saved.
    if (size > 8 && data[8] == '{') std::abort();
    return 0;
  }
  if (saved(loaded(first), kSafetensors) != first) std::abort();
  if (saved(loaded(saved(value, io::Format::kTorch)), kSafetensors) != first) std::abort();
  return 0;
}
