#include "mezzo/tests/cuda/twins.h"

#include <set>

#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::testing {
namespace {

/// Compiles the kernel for each primitive that the CPU runs, and checks the size of its arguments.
class CompileOnly : public Recorder, public cuda::Launcher {
  bool take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) override {
    const Recorder::Scope unrecorded(nullptr);
    dispatch(primitive);
    std::visit(
        [this](const auto& specific) {
          if constexpr (requires(cuda::Launcher& gpu) { cuda::run(gpu, specific); }) {
            cuda::run(static_cast<cuda::Launcher&>(*this), specific);
          }
        },
        primitive);
    if (const auto* region = std::get_if<prim::Region>(&primitive)) {
      std::visit(
          [&](const auto& anchor) {
            if constexpr (requires(cuda::Launcher& gpu) { cuda::run(gpu, anchor, *region); }) {
              cuda::run(static_cast<cuda::Launcher&>(*this), anchor, *region);
            }
          },
          region->anchor);
    }
    return true;
  }

  void launch(const cuda::KernelKey& key, const std::function<cuda::KernelSource()>& source,
              cuda::Grid /*grid*/, const cuda::Arguments& arguments) override {
    static std::set<std::string> compiled;
    if (!compiled.insert(key.bytes()).second) return;
    cuda::KernelSource kernel = source();
    kernel.code +=
        concat("template <class T> constexpr int size_of(void (*)(T)) { return sizeof(T); }\n",
               "static_assert(size_of(&", kernel.name, ") == ", 8 * arguments.size(), ");\n");
    EXPECT_FALSE(cuda::compile(kernel, architecture()).binary.empty());
  }
  int multiprocessors() const override { return 132; }
  int architecture() const override {
    const char* chosen = std::getenv("MEZZO_TEST_ARCHITECTURE");
    return chosen != nullptr ? std::stoi(chosen) : 90;
  }
  int64_t most_shared_bytes() const override { return 227 << 10; }
  cuda::Arguments tensor_map(const Tensor& /*matrix*/, int64_t /*rows*/) const override {
    cuda::Arguments words;
    words.resize(16);
    return words;
  }
  cuda::Arguments box_map(const Tensor& x, const Shape& /*box*/,
                          const Shape& /*steps*/) const override {
    return tensor_map(x, 0);
  }
  unsigned* counters() override { return nullptr; }
  cuda::FaultLog fault_log() const override { return {}; }
};

}  // namespace

void expect_twins(const Tensors& inputs, double tolerance,
                  const std::function<Tensors(const Tensors&)>& work) {
  const auto run_on = [&](Device device, Recorder* recorder) {
    manual_seed(1);
    Tensors copies;
    for (const Tensor& x : inputs) copies.push_back(copy_of(on_device(x, device)));
    const Recorder::Scope scope(recorder);
    return work(copies);
  };
  if (!cuda_is_available()) {
    CompileOnly compiler;
    EXPECT_FALSE(run_on(kCPU, &compiler).empty());
    return;
  }
  const Tensors expected = run_on(kCPU, nullptr), actual = run_on(kCUDA, nullptr);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(close(actual[i], expected[i], tolerance)) << "result " << i;
}

cuda::Launcher* launcher_for(Device device) {
  if (device.is_cuda()) return &cuda::gpu_of(device);
  return dynamic_cast<CompileOnly*>(Recorder::current());
}

Tensors with_gradients(Tensors results, const Tensors& leaves) {
  Tensors seeds;
  for (const Tensor& result : results)
    seeds.push_back(rand(result.shape(), result.dtype(), result.device()));
  for (const Tensor& gradient : autograd::grad(results, leaves, seeds)) results.push_back(gradient);
  return results;
}

double tolerance_of(DType dtype) {
  if (is_half(dtype)) return dtype == kFloat16 ? 2e-3 : 1.6e-2;
  return dtype == kFloat32 ? 2e-5 : 1e-11;
}

}  // namespace mezzo::testing
