#include "mezzo/tests/cuda/twins.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <set>

#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/emulation.h"

namespace mezzo::testing {
namespace {

/// What a compiled kernel declares itself, which is the size of a section of its file.
int64_t static_shared_bytes(const cuda::CompiledKernel& kernel, int architecture) {
  const char* file = kernel.binary.data();
  Elf64_Ehdr header{};
  std::memcpy(&header, file, sizeof(header));
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  std::memcpy(sections.data(), file + header.e_shoff, sections.size() * sizeof(Elf64_Shdr));
  const char* names = file + sections.at(header.e_shstrndx).sh_offset;
  // From Hopper on, the section includes the part that the system keeps beyond a block's limit.
  const int64_t reserved = architecture >= 90 ? 1 << 10 : 0;
  for (const Elf64_Shdr& section : sections) {
    if (names + section.sh_name == ".nv.shared." + kernel.symbol)
      return std::max<int64_t>(static_cast<int64_t>(section.sh_size) - reserved, 0);
  }
  return 0;
}

/// Chooses a kernel for each primitive that the CPU runs, as it would be chosen on `model`, and
/// checks its shared memory. Compiling it checks the size of its arguments too.
class CompileOnly : public Recorder, public cuda::Launcher {
 public:
  /// Without `compiles_all`, it compiles the first kernel of each family, and the first that needs
  /// more shared memory than any before it.
  CompileOnly(const cuda::GpuModel& model, bool compiles_all)
      : model_(model), compiles_all_(compiles_all) {}

 private:
  bool take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) override {
    const Recorder::Scope unrecorded(nullptr);
    dispatch(primitive);
    const bool is_for_hopper = std::holds_alternative<prim::LinearLoss>(primitive) ||
                               std::holds_alternative<prim::LinearLossBackward>(primitive);
    if (is_for_hopper && architecture() != 90) return true;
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
              cuda::Grid grid, const cuda::Arguments& arguments) override {
    static std::set<std::pair<int, std::string>> seen;
    static std::map<std::pair<int, std::string>, int64_t> most_compiled;
    if (!seen.emplace(architecture(), concat(key.bytes(), grid.shared_bytes)).second) return;
    cuda::KernelSource kernel = source();
    const auto [most, is_first] =
        most_compiled.try_emplace({architecture(), kernel.name.substr(0, kernel.name.find('<'))});
    if (!compiles_all_ && !is_first && grid.shared_bytes <= most->second) return;
    most->second = std::max(most->second, grid.shared_bytes);
    kernel.code +=
        concat("template <class T> constexpr int size_of(void (*)(T)) { return sizeof(T); }\n",
               "static_assert(size_of(&", kernel.name, ") == ", 8 * arguments.size(), ");\n");
    const cuda::CompiledKernel compiled = cuda::compile(kernel, architecture());
    EXPECT_LE(grid.shared_bytes + static_shared_bytes(compiled, architecture()),
              most_shared_bytes())
        << kernel.name << " on sm_" << architecture();
  }
  int multiprocessors() const override { return model_.multiprocessors; }
  int architecture() const override { return model_.architecture; }
  int64_t most_shared_bytes() const override { return model_.most_shared_bytes; }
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

  cuda::GpuModel model_;
  bool compiles_all_;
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
    const cuda::GpuModel* chosen = cuda::model_under_test();
    for (const cuda::GpuModel& model : cuda::kGpuModels) {
      SCOPED_TRACE(concat("sm_", model.architecture));
      CompileOnly compiler(model,
                           model.architecture == (chosen != nullptr ? chosen->architecture : 90));
      EXPECT_FALSE(run_on(kCPU, &compiler).empty());
    }
    if (::testing::Test::IsSkipped()) return;
    GTEST_SKIP() << "there is no GPU, so the kernels were only compiled";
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
