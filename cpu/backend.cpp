#include "mezzo/core/backend.h"

#include "mezzo/core/pinned.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/schedule.h"
#include "mezzo/core/services/service.h"
#include "mezzo/cpu/allocator.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/lowering/regions.h"
#include "mezzo/lowering/stepwise_recurrence.h"

namespace mezzo {
namespace cpu {
namespace {

using cpu::run;
using stepwise::run;

void run(const prim::Transfer& /*transfer*/) { fail("transfer: both tensors are on the cpu"); }

void run(const prim::Assert& check) { MEZZO_CHECK(*check.condition.data<bool>(), check.message); }

void run_any(const Primitive& primitive) {
  wait_for_uploads(primitive);
  std::visit([](const auto& specific) { run(specific); }, primitive);
}

struct RegionForms : prim::RegionSupport {
  bool takes(const prim::Region& region) override { return suits_a_kernel(region); }
};

const Offer<prim::RegionSupport> kRegionOffer(DeviceType::kCPU,
                                              [](Device) -> std::shared_ptr<prim::RegionSupport> {
                                                return std::make_shared<RegionForms>();
                                              });

class PrimitiveList : public Executable {
 public:
  explicit PrimitiveList(Schedule schedule) : schedule_(std::move(schedule)) {}

  void run() override {
    for (const Primitive& primitive : schedule_.primitives) run_any(primitive);
  }
  const Schedule& schedule() const override { return schedule_; }
  int64_t launches() const override { return std::ssize(schedule_.primitives); }

 private:
  Schedule schedule_;
};

class CpuBackend : public Backend {
 public:
  CpuBackend() {
#ifdef MEZZO_CPU_NEEDS_AVX2
    MEZZO_CHECK(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"),
                "this processor lacks AVX2 or FMA; build Mezzo with -DMEZZO_AVX2=OFF");
#endif
  }

  std::string name() const override { return "cpu"; }

  void* allocate(int64_t bytes) override { return allocator_.allocate(bytes); }
  void release(void* data) noexcept override { allocator_.release(data); }
  MemoryStats memory_stats() const override { return allocator_.stats(); }
  void reset_peak_memory() override { allocator_.reset_peak(); }
  void empty_cache() override { allocator_.empty_cache(); }

  void run(const Primitive& primitive) override { run_any(primitive); }
  std::unique_ptr<Executable> compile(Schedule schedule) override {
    return std::make_unique<PrimitiveList>(std::move(schedule));
  }
  void synchronize() override { run_queued_work(); }

  /// Whole vectors. It also means that the padding logic runs, and is tested, without a GPU.
  int64_t row_multiple(DType /*dtype*/) const override { return 8; }
  int64_t reserve_bytes(const prim::RecurrentStack& stack) override {
    return stepwise::reserve_bytes(stack);
  }
  bool runs_linear_losses() const override { return true; }

 private:
  Allocator allocator_;
};

}  // namespace
}  // namespace cpu

Backend& cpu_backend() {
  // Never destroyed: tensors in static variables outlive any order of destruction.
  static auto& instance = *new cpu::CpuBackend;
  return instance;
}

}  // namespace mezzo
