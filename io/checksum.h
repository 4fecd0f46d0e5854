#pragma once

#include <cstdint>
#include <span>

namespace mezzo::io {

/// The CRC-32 of zip and gzip. Pass an earlier result to carry on from it.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t so_far = 0);

}  // namespace mezzo::io
