#include "mezzo/tests/cuda/twins.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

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

/// The GPU for which every kernel is compiled.
const cuda::GpuModel& main_model() {
  const cuda::GpuModel* chosen = cuda::model_under_test();
  return chosen != nullptr
             ? *chosen
             : *std::ranges::find(cuda::kGpuModels, 90, &cuda::GpuModel::architecture);
}

/// For the other GPUs, a sample is compiled. Each family is compiled once for the earliest, which
/// lacks the most instructions, and once for another. Besides, every GPU gets each kernel that
/// needs more dynamic shared memory than any before it in its family.
bool is_in_sample(const std::string& kernel, int architecture, int64_t shared_bytes) {
  static std::map<std::pair<int, std::string>, int64_t> most_so_far;
  const std::string family = kernel.substr(0, kernel.find('<'));
  const auto [most, is_first] = most_so_far.try_emplace({architecture, family});
  if (shared_bytes > std::exchange(most->second, std::max(most->second, shared_bytes))) return true;
  constexpr std::array kLater = {86, 89, 100, 120};
  return is_first && (architecture == 80 ||
                      architecture == kLater[std::hash<std::string>()(family) % kLater.size()]);
}

/// Chooses each GPU's kernels for the primitives that the CPU runs. Compiling one checks its shared
/// memory, and the size of its arguments.
class CompileOnly : public Recorder, public cuda::Launcher {
 public:
  /// `model` is the GPU that a test sees if it launches a kernel itself.
  explicit CompileOnly(const cuda::GpuModel& model) : model_(model) {}

  bool was_seen_by_test = false;

 private:
  bool take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) override {
    const Recorder::Scope unrecorded(nullptr);
    dispatch(primitive);
    for (const cuda::GpuModel& model : cuda::kGpuModels) CompileOnly(model).choose(primitive);
    return true;
  }

  void choose(const Primitive& primitive) {
    const bool is_for_hopper = std::holds_alternative<prim::FirstRows>(primitive) ||
                               std::holds_alternative<prim::LinearLoss>(primitive) ||
                               std::holds_alternative<prim::LinearLossBackward>(primitive);
    if (is_for_hopper && architecture() != 90) return;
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
  }

  void launch(const cuda::KernelKey& key, const std::function<cuda::KernelSource()>& source,
              cuda::Grid grid, const cuda::Arguments& arguments) override {
    static std::set<std::pair<int, std::string>> seen;
    if (!seen.emplace(architecture(), concat(key.bytes(), grid.shared_bytes)).second) return;
    cuda::KernelSource kernel = source();
    if (architecture() != main_model().architecture &&
        !is_in_sample(kernel.name, architecture(), grid.shared_bytes))
      return;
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
    for (const cuda::GpuModel& model : cuda::kGpuModels) {
      SCOPED_TRACE(concat("sm_", model.architecture));
      CompileOnly compiler(model);
      EXPECT_FALSE(run_on(kCPU, &compiler).empty());
      if (!compiler.was_seen_by_test) break;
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
  auto* compiler = dynamic_cast<CompileOnly*>(Recorder::current());
  if (compiler != nullptr) compiler->was_seen_by_test = true;
  return compiler;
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
