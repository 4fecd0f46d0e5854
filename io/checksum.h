#pragma once

#include <cstdint>
#include <span>

#include "mezzo/core/tensor.h"

namespace mezzo::io {

/// The CRC-32 of zip and gzip. Pass an earlier result to carry on from it.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t so_far = 0);

/// The memory of a contiguous tensor on the CPU.
std::span<const std::byte> bytes_in(const Tensor& host);

/// Ends the message for a tensor whose checksum was out of date before it was written.
inline constexpr const char* kChangedWhileSaved =
    " changed while it was being saved; while training goes on, save a clone";

}  // namespace mezzo::io
