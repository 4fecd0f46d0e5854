#include "mezzo/profiler/devices.h"

#include <limits>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/plugin.h"
#include "mezzo/core/recorder.h"

namespace mezzo::profiler {
namespace {

Tracer* load_tracer() {
  void* make = find_in_plugin(Tracer::kLibrary, "mezzo_new_tracer");
  MEZZO_CHECK(make, "this build of Mezzo has no CUPTI or NVTX");
  return reinterpret_cast<Tracer* (*)()>(make)();
}

double best_rate(double amount, const std::function<void()>& work) {
  constexpr int kTries = 3;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int i = 0; i < kTries; ++i) {
    const int64_t start = now_ns();
    work();
    least = std::min(least, now_ns() - start);
  }
  return amount * 1e9 / static_cast<double>(least);
}

DeviceLimits measure_cpu() {
  constexpr int64_t kSide = 512, kElements = int64_t{1} << 23;
  const Recorder::Scope unrecorded(nullptr);
  const Tensor matrix = filled({kSide, kSide}, 1, kFloat32, kCPU), gemm = empty_like(matrix);
  const Tensor source = filled({kElements}, 1, kFloat32, kCPU), target = empty_like(source);
  const double flops =
      best_rate(2.0 * kSide * kSide * kSide, [&] { multiply_into(gemm, matrix, matrix); });
  const double bytes = best_rate(2.0 * sizeof(float) * kElements, [&] { copy(target, source); });
  // 16-bit numbers are widened to be multiplied.
  return {concat("CPU, ", get_num_threads(), " threads"), bytes, flops, flops / 2, flops, flops};
}

}  // namespace

Tracer& gpu_tracer() {
  static Tracer* const tracer = load_tracer();
  return *tracer;
}

DeviceLimits limits_of(Device device) {
  if (device.is_cuda()) return gpu_tracer().limits(device.index);
  static const DeviceLimits measured = measure_cpu();
  return measured;
}

}  // namespace mezzo::profiler
