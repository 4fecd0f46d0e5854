#include "mezzo/parallel/broadcast.h"

#include "mezzo/core/copy.h"
#include "mezzo/io/checkpoint.h"
#include "mezzo/parallel/flat.h"

namespace mezzo::parallel {
namespace {

/// Bounds the memory that a broadcast needs beside the tensors.
constexpr int64_t kMostBytesAtOnce = int64_t{256} << 20;

void broadcast_together(ProcessGroup& group, const Tensors& tensors, int root,
                        const std::string& purpose) {
  const Flat flat = group.rank() == root ? Flat::of(tensors) : Flat(tensors, tensors[0].device());
  for (const Tensor& vector : flat.vectors) group.broadcast(vector, root, purpose);
  if (group.rank() != root) copy_each(tensors, flat.parts);
}

}  // namespace

void broadcast_each(ProcessGroup& group, const Tensors& tensors, int root,
                    const std::string& purpose) {
  if (group.size() == 1) return;
  Tensors batch;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    batch.push_back(tensors[i]);
    bytes += tensors[i].numel() * size_of(tensors[i].dtype());
    if (i + 1 < tensors.size() && bytes < kMostBytesAtOnce &&
        tensors[i + 1].device() == tensors[i].device())
      continue;
    broadcast_together(group, std::exchange(batch, {}), root, purpose);
    bytes = 0;
  }
}

std::string broadcast_text(ProcessGroup& group, const std::string& text, int root,
                           const std::string& purpose) {
  const Tensor length = filled({}, std::ssize(text), kInt64, kCPU);
  group.broadcast(length, root, purpose);
  const Tensor bytes = empty({length.item<int64_t>()}, kUInt8);
  if (group.rank() == root) text.copy(bytes.data<char>(), text.size());
  group.broadcast(bytes, root, purpose);
  return {bytes.data<char>(), static_cast<size_t>(bytes.numel())};
}

io::Value broadcast_value(ProcessGroup& group, const io::Value& value, int root,
                          const std::string& purpose) {
  std::string file;
  if (group.rank() == root) {
    io::save(value, [&](std::span<const std::byte> bytes) {
      file.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    });
  }
  file = broadcast_text(group, file, root, purpose);
  return io::load(io::open_memory(std::as_bytes(std::span(file))),
                  [](const Tensor& x, Device /*saved_on*/) { return x; });
}

}  // namespace mezzo::parallel
