#include "mezzo/core/services/kernel_compiler.h"
#include "mezzo/cuda/conv/convolution.h"
#include "mezzo/cuda/jit/kernel_batch.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

/// Finds the kernels of each kind of primitive. Kinds that ask the GPU or a library as they run are
/// left to compile their own.
struct KernelFinder {
  template <class Kind, class... Kinds>
  static constexpr bool kIsOneOf = (std::is_same_v<Kind, Kinds> || ...);

  template <class Kind>
  void operator()(const Kind& work) const {
    using namespace prim;
    if constexpr (kIsOneOf<Kind, Map, MapEach, Reduce, MapReduce, RowPasses, Gather, Scatter,
                           IndexedMap, CrossEntropy, Resample, MaxPool, Pad>)
      run(batch, work);
  }
  template <prim::ConvolutionPass kPass>
  void operator()(const prim::Convolve<kPass>& convolution) const {
    add_candidates(batch, gpu, kPass, convolution);
  }
  void operator()(const prim::Region& region) const {
    std::visit([&](const auto& anchor) { add_region(anchor, region); }, region.anchor);
  }

  void add_region(const prim::Matmul& /*gemm*/, const prim::Region& region) const {
    run_epilogue_apart(batch, region);
  }
  template <prim::ConvolutionPass kPass>
  void add_region(const prim::Convolve<kPass>& /*convolution*/, const prim::Region& region) const {
    add_candidates(batch, gpu, kPass, region);
  }
  void add_region(const auto& anchor, const prim::Region& region) const {
    run(batch, anchor, region);
  }

  Launcher& batch;
  Gpu& gpu;
};

class BatchCompiler : public KernelCompiler {
 public:
  explicit BatchCompiler(Device device) : gpu_(gpu_of(device)) {}

  void compile(std::span<const Primitive> work) override {
    const GpuLock lock(gpu_);
    KernelBatch batch(gpu_);
    for (const Primitive& primitive : work) batch.add(primitive);
    batch.compile();
  }
  size_t count_kernels() override {
    const std::scoped_lock lock(gpu_.mutex());
    return gpu_.count_kernels();
  }

 private:
  Gpu& gpu_;
};

const Offer<KernelCompiler> kCompilerOffer(DeviceType::kCUDA,
                                           [](Device device) -> std::shared_ptr<KernelCompiler> {
                                             return std::make_shared<BatchCompiler>(device);
                                           });

}  // namespace

void KernelBatch::add(const Primitive& primitive) {
  add([&] { std::visit(KernelFinder{*this, gpu_}, primitive); });
}

}  // namespace mezzo::cuda
