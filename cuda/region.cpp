#include "mezzo/core/services/service.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

class RegionKernels : public prim::RegionSupport {
 public:
  explicit RegionKernels(Device device) : gpu_(gpu_of(device)) {}

  bool takes(const prim::Region& region) override {
    const auto applies = [&](const auto& anchor) { return has_epilogues(anchor); };
    return suits_a_kernel(region) && std::visit(applies, region.anchor);
  }

 private:
  template <prim::ConvolutionPass kPass>
  bool has_epilogues(const prim::Convolve<kPass>& convolution) {
    return applies_epilogues(gpu_, kPass, convolution);
  }
  static bool has_epilogues(const auto& /*anchor*/) { return true; }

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
