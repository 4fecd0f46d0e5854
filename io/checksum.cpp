#include "mezzo/io/checksum.h"

#include <zlib.h>

namespace mezzo::io {

uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t so_far) {
  // zlib takes a null pointer as a request to start again.
  if (bytes.empty()) return so_far;
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::span<const std::byte> bytes_in(const Tensor& host) {
  if (host.numel() == 0) return {};
  return {static_cast<const std::byte*>(host.data()),
          static_cast<size_t>(host.numel() * size_of(host.dtype()))};
}

}  // namespace mezzo::io
