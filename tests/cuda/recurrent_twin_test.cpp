#include "mezzo/cuda/recurrent.h"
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
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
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
}

TEST(CudaTwin, WideCellLoops) {
  expect_loop_twins({Cell::kLstm, kFloat16, 8, 650, 1, 3, 27});
  expect_loop_twins({Cell::kGru, kBFloat16, 8, 131, 1, 6, 5, true});
  expect_loop_twins({Cell::kGru, kFloat16, 8, 330, 1, 2, 530, true});
}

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
