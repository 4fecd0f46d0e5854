#pragma once

#include "mezzo/core/primitives.h"

namespace mezzo {

/// Primitives that are to be run many times.
struct Schedule {
  std::vector<Primitive> primitives;
};

/// A schedule as a backend has prepared it. It keeps all the memory that the primitives use.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;
  virtual const Schedule& schedule() const = 0;
  /// The kernels and copies in one run, those of libraries included.
  virtual int64_t launches() const = 0;
};

}  // namespace mezzo
