#include "mezzo/core/services/service.h"
#include "mezzo/cuda/conv/convolution.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

class RegionKernels : public prim::RegionSupport {
 public:
  explicit RegionKernels(Device device) : gpu_(gpu_of(device)) {}

  bool takes(const prim::Region& region) override {
    return suits_a_kernel(region) && choose(region).has_value();
  }
  int64_t sum_parts(const prim::Region& region) override { return choose(region).value_or(1); }

 private:
  std::optional<int64_t> choose(const prim::Region& region) {
    return std::visit([&](const auto& anchor) { return choose(anchor, region); }, region.anchor);
  }
  template <prim::ConvolutionPass kPass>
  std::optional<int64_t> choose(const prim::Convolve<kPass>& /*anchor*/,
                                const prim::Region& region) {
    return choose_for_region(gpu_, kPass, region);
  }
  static std::optional<int64_t> choose(const auto& /*anchor*/, const prim::Region& /*region*/) {
    return 1;
  }

  Gpu& gpu_;
};

const Offer<prim::RegionSupport> kRegionOffer(
    DeviceType::kCUDA, [](Device device) -> std::shared_ptr<prim::RegionSupport> {
      return std::make_shared<RegionKernels>(device);
    });

}  // namespace

void run(Gpu& gpu, const prim::Region& region) {
  std::visit([&](const auto& anchor) { run(gpu, anchor, region); }, region.anchor);
}

}  // namespace mezzo::cuda
