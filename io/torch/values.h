#pragma once

#include "mezzo/io/torch/pickle.h"

/// What the pickle of `torch.save` means. All of this raises FormatError.
namespace mezzo::io::torch {

/// The names of PyTorch's storage classes, for Mezzo's dtypes. The 8-bit floats have none of their
/// own: their storages are untyped, and each tensor names its dtype.
std::string storage_class_of(DType dtype);
std::string torch_name_of(DType dtype);

/// Refuses every name but those of tensors, containers and NumPy's arrays.
std::string check_name(const std::string& name);

/// What a persistent reference says of a storage.
struct StorageInfo {
  std::string key;
  DType dtype;
  Device device;
  int64_t count = 0;
  /// Old files have storages that start part of the way into another.
  int64_t first = 0;
};
StorageInfo storage_info(const pickle::Node& reference);

/// Gives a storage's elements as a vector on the CPU. It is called once for each key.
using StorageReader = std::function<Tensor(const StorageInfo&)>;

/// Tensors keep their strides, and share memory where they did. `file_size` bounds the bytes that
/// shared strings and arrays may expand to.
Value value_of(const pickle::Graph& graph, int64_t file_size, const StorageReader& read_storage,
               const Placement& place, const RoleRestorer& restore_role);

}  // namespace mezzo::io::torch
