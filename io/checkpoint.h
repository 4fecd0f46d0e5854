#pragma once

#include "mezzo/io/files.h"
#include "mezzo/io/value.h"

/// Nested values as safetensors files. See docs/checkpoints.md.
namespace mezzo::io {

/// Raised whenever older readers would misread a file. Every earlier version stays readable.
inline constexpr int kFormatVersion = 1;

/// The bytes are no checkpoint that this release can read. The message says why.
struct FormatError : Error {
  using Error::Error;
};

/// Atomic: a failure leaves the old file whole.
void save(const Value& value, const std::filesystem::path& path);
void save(const Value& value, const Sink& sink);

/// Takes each tensor as it is read, on the CPU, to where it is wanted.
using Placement = std::function<Tensor(const Tensor& tensor, Device saved_on)>;
/// The usual placement. If this machine lacks the device, the tensor stays on the CPU.
Tensor restore_device(const Tensor& tensor, Device saved_on);

/// A safetensors file from elsewhere gives a dictionary of its tensors.
Value load(const Source& source, const Placement& place = restore_device);
Value load(const std::filesystem::path& path, std::optional<Device> map_location = {});

}  // namespace mezzo::io
