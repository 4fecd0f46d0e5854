#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/recorder.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/recurrent_routes.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

using prim::Cell;

struct LoopCase {
  Cell cell;
  DType dtype;
  int64_t inputs, width, layers, steps, batch;
  /// Backwards in time, over sequences of different lengths.
  bool uneven = false;
};

/// The input, the two states and the weights.
Tensors random_leaves(const LoopCase& c) {
  const Shape state{c.layers, c.batch, c.width};
  Tensors leaves = {randn({c.steps, c.batch, c.inputs}, c.dtype), randn(state, c.dtype),
                    randn(state, c.dtype)};
  const int64_t rows = prim::RecurrentStack{c.cell}.gates() * c.width;
  const double bound = 1 / std::sqrt(std::max(c.inputs, c.width));
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    for (const Shape& shape : {Shape{rows, layer == 0 ? c.inputs : c.width}, Shape{rows, c.width},
                               Shape{rows}, Shape{rows}})
      leaves.push_back(uniform_(empty(shape, c.dtype), -bound, bound));
  }
  return leaves;
}

Tensors run_cell_loops(const LoopCase& c, Tensors leaves) {
  for (const Tensor& leaf : leaves) leaf.requires_grad_();
  const bool lstm = c.cell == Cell::kLstm;
  const RecurrentState state{leaves[1], lstm ? leaves[2] : Tensor()};
  const Tensors weights(leaves.begin() + 3, leaves.end());
  const Tensor x = leaves[0];
  const Tensor lengths =
      c.uneven ? randint(1, c.steps + 1, {c.batch}, kInt64, x.device()) : Tensor();
  const RecurrentResult result =
      cell_loops(checked_stack(c.cell, x, state, weights), x, state, weights, lengths, c.uneven);
  if (!lstm) leaves.erase(leaves.begin() + 2);
  Tensors results = {result.output, result.state.hidden};
  if (lstm) results.push_back(result.state.cell);
  return with_gradients(results, leaves);
}

void expect_loop_twins(const LoopCase& c) {
  SCOPED_TRACE(concat("width ", c.width, ", batch ", c.batch));
  // The kernels keep the gates in 16 bits, and a gradient is a sum over all steps and sequences.
  expect_twins(random_leaves(c), std::sqrt(c.steps * c.batch) * tolerance_of(c.dtype),
               [&](const Tensors& leaves) { return run_cell_loops(c, leaves); });
}

TEST(RecurrentRoutes, AgreeOnTheCpu) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kTanh}) {
    for (const int64_t width : {13, 99}) {
      const Tensors leaves = random_leaves({cell, kFloat64, 5, width, 2, 3, 2});
      for (const Tensor& leaf : leaves) leaf.requires_grad_();
      const Tensors weights(leaves.begin() + 3, leaves.end());
      const prim::RecurrentStack stack = checked_stack(cell, leaves[0], {leaves[1]}, weights);
      Tensors wanted = weights;
      wanted.insert(wanted.end(), {leaves[0], leaves[1]});
      const auto results_of = [&](const RecurrentResult& result) {
        manual_seed(0);
        return with_gradients({result.output, result.state.hidden}, wanted);
      };
      const Tensors ours = results_of(cell_loops(stack, leaves[0], {leaves[1]}, weights));
      const Tensors library = results_of(library_stack(stack, leaves[0], {leaves[1]}, weights));
      for (size_t i = 0; i < ours.size(); ++i)
        EXPECT_TRUE(close(ours[i], library[i], tolerance_of(kFloat64))) << "result " << i;
    }
  }
}

TEST(CudaTwin, NarrowCellLoops) {
  expect_loop_twins({Cell::kGru, kFloat16, 64, 64, 3, 7, 11});
  expect_loop_twins({Cell::kLstm, kFloat16, 24, 40, 3, 1, 600});
  expect_loop_twins({Cell::kLstm, kBFloat16, 70, 19, 2, 6, 9, true});
  expect_loop_twins({Cell::kGru, kFloat16, 200, 101, 1, 6, 3, true});
  expect_loop_twins({Cell::kTanh, kFloat16, 150, 45, 2, 6, 9, true});
}

TEST(CudaTwin, WideCellLoops) {
  expect_loop_twins({Cell::kLstm, kFloat16, 8, 650, 1, 3, 27});
  expect_loop_twins({Cell::kGru, kBFloat16, 8, 131, 1, 6, 5, true});
  expect_loop_twins({Cell::kGru, kFloat16, 8, 330, 1, 2, 530, true});
  expect_loop_twins({Cell::kTanh, kBFloat16, 8, 259, 1, 6, 19, true});
}

/// Repeats on the GPU the cell loops that the CPU runs, and nothing else.
class CellLoopsAlone : public Recorder {
  /// What the GPU has written is read there again, as each backend orders the gates in its own way.
  Tensor on_gpu(const Tensor& x, bool is_written) {
    const Tensor bytes(x.storage(), kUInt8, {{x.storage()->bytes()}, {1}});
    std::shared_ptr<Storage>& twin = twins_[x.storage()->id()];
    if (is_written) twin = filled(bytes.shape(), 0, kUInt8, kCUDA).storage();
    return {twin ? twin : on_device(bytes, kCUDA).storage(), x.dtype(), x.layout()};
  }

  template <class Loop>
  void repeat(const Primitive& primitive, Tensor Loop::* result) {
    if (!std::holds_alternative<Loop>(primitive)) return;
    Primitive twin = primitive;
    capturing::for_each_tensor(twin, [&](Tensor& x, Fields::Access access) {
      x = on_gpu(x, access != Fields::Access::kRead);
    });
    const Tensor found = std::get<Loop>(twin).*result;
    dispatch(std::move(twin));
    EXPECT_TRUE(close(found, std::get<Loop>(primitive).*result, 2 * tolerance_of(found.dtype())));
  }

  bool take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) override {
    const Recorder::Scope unrecorded(nullptr);
    dispatch(primitive);
    repeat(primitive, &prim::CellLoop::y);
    repeat(primitive, &prim::CellLoopBackward::dx_gates);
    return true;
  }

  std::map<uint64_t, std::shared_ptr<Storage>> twins_;
};

constexpr std::array<int64_t, 14> kWidths = {32,  47,  64,  96,   128,  200,  255,
                                             384, 512, 650, 1001, 1024, 1536, 2048};
constexpr std::array<int64_t, 5> kBatches = {1, 7, 32, 128, 512};

/// The cases of benchmarks/sweep_recurrent.py, for racecheck, which is very slow over cuBLAS's
/// GEMMs and reports hazards in them. Disabled, as its kernels take minutes to compile.
class CellLoopSweep : public ::testing::TestWithParam<size_t> {};

TEST_P(CellLoopSweep, DISABLED_MatchesTheCpu) {
  const size_t turn = GetParam();
  const int64_t width = kWidths[turn / kBatches.size()], batch = kBatches[turn % kBatches.size()];
  // Each wide layer of a stack is the same launch, and three steps reuse its buffers.
  const bool is_wide = width > 128;
  const int64_t layers = is_wide ? 1 : 1 + static_cast<int64_t>(turn / 2 % 4);
  const Cell cell = turn % 2 == 0 ? Cell::kLstm : Cell::kGru;
  const LoopCase c{cell, kBFloat16, width, width, layers, is_wide ? 3 : 6, batch};
  CellLoopsAlone twins;
  const Recorder::Scope scope(&twins);
  run_cell_loops(c, random_leaves(c));
}
INSTANTIATE_TEST_SUITE_P(, CellLoopSweep,
                         ::testing::Range<size_t>(0, kWidths.size() * kBatches.size()));

/// A GPU that claims more multiprocessors than it has, or fewer.
class MisreportedGpu : public cuda::Launcher {
 public:
  explicit MisreportedGpu(int processors) : processors_(processors) {}

  void launch(const cuda::KernelKey& key, const std::function<cuda::KernelSource()>& source,
              cuda::Grid grid, const cuda::Arguments& arguments) override {
    gpu_.launch(key, source, grid, arguments);
  }
  int multiprocessors() const override { return processors_; }
  int architecture() const override { return gpu_.architecture(); }
  int64_t most_shared_bytes() const override { return gpu_.most_shared_bytes(); }
  cuda::Arguments tensor_map(const Tensor& matrix, int64_t rows) const override {
    return gpu_.tensor_map(matrix, rows);
  }
  cuda::Arguments box_map(const Tensor& x, const Shape& box, const Shape& steps) const override {
    return gpu_.box_map(x, box, steps);
  }
  unsigned* counters() override { return gpu_.counters(); }
  cuda::FaultLog fault_log() const override { return gpu_.fault_log(); }

 private:
  cuda::Gpu& gpu_ = cuda::gpu_of({DeviceType::kCUDA, 0});
  int processors_;
};

TEST(CudaTwin, CellLoopsWhoseBlocksCannotCooperate) {
  if (!cuda_is_available()) GTEST_SKIP() << "there is no GPU";
  const prim::RecurrentStack stack{Cell::kGru, kFloat16, 3, 512, 1, 512, 1};
  const auto noise = [](const Shape& shape) {
    return uniform_(empty(shape, kFloat16, kCUDA), -0.1, 0.1);
  };
  prim::CellLoop loop{{.stack = stack,
                       .weights = {{}, noise({1536, 512}), {}, {}},
                       .previous = noise({1, 3, 512, 512})}};
  loop.x = noise({3, 512, 1536});
  loop.hn = noise({1, 512, 512});
  const auto output_with = [&](int processors) {
    MisreportedGpu gpu(processors);
    loop.y = noise({3, 512, 512});
    cuda::run(gpu, loop);
    return on_device(loop.y, kCPU);
  };
  EXPECT_TRUE(close(output_with(100'000), output_with(1), tolerance_of(kFloat16)));
}

}  // namespace
}  // namespace mezzo::testing
