#pragma once

#include "mezzo/profiler/trace.h"

namespace mezzo::profiler {

/// One cause of slowness. Causes overlap, so their savings do not add up.
struct Advice {
  /// "host-bound", "synchronisation", "data", "layout-copies", "no-tensor-cores", "slow-kernels",
  /// "repeated-setup" or "warm-up".
  std::string cause;
  /// An estimate: in microseconds over the whole profile, and as a share of its time.
  double saving = 0, share = 0;
  std::string finding, remedy;
  /// Where it happens, the costliest first.
  std::vector<std::string> places;
  /// It costs nothing here, but would on a GPU.
  bool is_forecast = false;

  std::string text() const;
};

/// The causes that cost at least a twentieth of the time, the costliest first, and any forecast.
/// First steps that only warm up are left out.
std::vector<Advice> advise(const Trace& trace);

}  // namespace mezzo::profiler
