#pragma once

#include "mezzo/io/files.h"
#include "mezzo/io/value.h"

/// Nested values as safetensors files, or as those of `torch.save`. See docs/checkpoints.md.
namespace mezzo::io {

/// Raised whenever older readers would misread a file. Every earlier version stays readable.
inline constexpr int kFormatVersion = 1;

/// The bytes are no checkpoint that this release can read. The message says why.
struct FormatError : Error {
  using Error::Error;
};

/// What training makes of a tensor. Autograd lies above this folder, so callers supply it.
struct Role {
  bool requires_grad = false, is_parameter = false;

  friend bool operator==(const Role&, const Role&) = default;
};

enum class Format : uint8_t { kSafetensors, kTorch };

struct SaveOptions {
  Format format = Format::kSafetensors;
  /// By default no tensor has a role.
  std::function<Role(const Tensor&)> role_of;
};

/// Atomic: a failure leaves the old file whole.
void save(const Value& value, const std::filesystem::path& path, const SaveOptions& options = {});
void save(const Value& value, const Sink& sink, const SaveOptions& options = {});

/// Takes each tensor as it is read, on the CPU, to where it is wanted.
using Placement = std::function<Tensor(const Tensor& tensor, Device saved_on)>;
/// The usual placement. If this machine lacks the device, the tensor stays on the CPU.
Tensor restore_device(const Tensor& tensor, Device saved_on);

/// Gives a placed tensor the role that it was saved with, if it had one.
using RoleRestorer = std::function<Tensor(const Tensor& tensor, Role role)>;

/// Knows the format by the contents. A safetensors file from elsewhere gives a dictionary of its
/// tensors. For a file of `torch.save`, `place` is given whole storages, as vectors.
Value load(const Source& source, const Placement& place = restore_device,
           const RoleRestorer& restore_role = {});
Value load(const std::filesystem::path& path, std::optional<Device> map_location = {});

}  // namespace mezzo::io
