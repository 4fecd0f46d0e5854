#include "mezzo/core/services/service.h"
#include "mezzo/cuda/gemm/quantize.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

class Float8Kernels : public prim::Float8Support {
 public:
  explicit Float8Kernels(Device device) : architecture_(gpu_of(device).architecture()) {}

  bool speeds_up(int64_t rows, int64_t inputs, int64_t outputs) override {
    return float8_pays(architecture_, rows, inputs, outputs);
  }

 private:
  int architecture_;
};

const Offer<prim::Float8Support> kFloat8Offer(
    DeviceType::kCUDA, [](Device device) -> std::shared_ptr<prim::Float8Support> {
      return std::make_shared<Float8Kernels>(device);
    });

struct RecordedCasts {
  uint64_t count = 0;
};

}  // namespace

bool float8_pays(int architecture, int64_t rows, int64_t inputs, int64_t outputs) {
  constexpr int kAda = 89;
  MEZZO_CHECK(architecture >= kAda, "autocast: float8 needs a GPU of compute capability 8.9 or ",
              "later, but this one has ", architecture / 10, '.', architecture % 10,
              "; use bfloat16");
  // In picoseconds on an H100, for all three GEMMs: what 8 bits save on each multiplication, and
  // what the casts cost for each element and in launches.
  constexpr double kSaved = 0.004, kPerElement = 1, kLaunches = 8e6;
  const auto m = static_cast<double>(rows), k = static_cast<double>(inputs),
             n = static_cast<double>(outputs);
  return kSaved * m * k * n > kPerElement * (m * k + m * n + k * n) + kLaunches;
}

uint64_t guess_for(Gpu& gpu, const prim::Quantize& work) {
  if (gpu.is_recording())
    return (gpu.state<RecordedCasts>().count += work.casts.size()) - work.casts.size();
  constexpr uint64_t kScatter = 0x9E3779B97F4A7C15;
  const Tensor& first = work.formula.operands[0].tensor;
  return (first.defined() ? address_of(first) : 0) * kScatter >> 40U;
}

void run(Gpu& gpu, const prim::Quantize& work) { launch_quantize(gpu, work, guess_for(gpu, work)); }

}  // namespace mezzo::cuda
