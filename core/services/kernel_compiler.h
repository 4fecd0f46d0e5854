#pragma once

#include <span>

#include "mezzo/core/primitives.h"
#include "mezzo/core/services/service.h"

namespace mezzo {

/// A service of backends that compile their kernels at run time.
class KernelCompiler {
 public:
  virtual ~KernelCompiler() = default;
  /// Compiles on all cores the kernels that this work will need, or will time. Its tensors are the
  /// stand-ins of a recording, and nothing runs.
  virtual void compile(std::span<const Primitive> work) = 0;
  /// Of those that are ready to launch.
  virtual size_t count_kernels() = 0;
};

}  // namespace mezzo
