#pragma once

#include <any>

#include "mezzo/core/primitives.h"

namespace mezzo {

/// Primitives that are to be run many times.
struct Schedule {
  struct Place {
    /// Each branch runs its primitives in order, beside the other branches.
    int branch = 0;
    /// The positions on other branches that must be done first.
    std::vector<size_t> waits;
    /// Whether the step would take no longer if this gave way to the work beside it.
    bool has_slack = false;
  };

  /// Running them all in this order is right too.
  std::vector<Primitive> primitives;
  std::vector<Place> places;
  /// Where the backend may keep working memory for all the schedules that have this pointer, which
  /// never run at the same time.
  std::shared_ptr<std::any> scratch = std::make_shared<std::any>();
};

/// A schedule as a backend has prepared it. It keeps all the memory that the primitives use.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;
  virtual const Schedule& schedule() const = 0;
  /// The kernels and copies in one run, those of libraries included.
  virtual int64_t launches() const = 0;
  /// If a run is one graph: for each primitive, how many nodes it and those before it have.
  virtual std::span<const int64_t> node_ends() const { return {}; }
};

}  // namespace mezzo
