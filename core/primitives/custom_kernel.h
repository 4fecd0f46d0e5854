#pragma once

#include <functional>
#include <span>

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// An argument of a user's kernel: a contiguous tensor, or else a number.
struct KernelArgument {
  Operand value;
  bool is_written = false;
};

/// A user's kernel, in a form for each kind of device that it runs on.
struct KernelCode {
  /// `stream` is the GPU's `cudaStream_t`, and null on the CPU.
  using HostFunction = std::function<void(std::span<const KernelArgument>, void* stream)>;

  /// Unique in the process, where an address may be used again.
  uint64_t id = 0;
  /// Never freed.
  const char* name = nullptr;
  HostFunction on_cpu;
  /// For a GPU, one of these: the source of a `__global__` function called `name`, or a function
  /// that launches kernels which are compiled already.
  std::string cuda_source;
  HostFunction on_gpu;
};

/// Written tensors count as updated, since nothing says that the kernel writes all of them.
struct CustomKernel {
  static constexpr const char* kName = "custom_kernel";
  std::shared_ptr<const KernelCode> code;
  std::vector<KernelArgument> arguments;
  /// For `cuda_source`: the grid and the block, in three dimensions each.
  Shape blocks, threads;
  int64_t shared_bytes = 0;

  void visit(Fields& fields) {
    fields.settings(code->id, blocks, threads, shared_bytes);
    for (auto& [value, is_written] : arguments) {
      fields.settings(value.kind, is_written, value.scalar.dtype(), value.scalar.bits());
      is_written ? fields.update(value.tensor) : fields.read(value.tensor);
    }
  }
};

using CustomKernelFamily = Family<CustomKernel>;

}  // namespace mezzo::prim
