#include <cudnn.h>

#include <map>

#include "mezzo/core/services/cell_loop_choice.h"
#include "mezzo/core/services/service.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/rnn/recurrent_division.h"
#include "mezzo/cuda/runtime/graph.h"
#include "mezzo/cuda/runtime/tuner.h"

namespace mezzo::cuda {
namespace {

using prim::RecurrentStack;

/// In multiplications. While a step is light, cuDNN's time goes on its launches, and it cannot win.
/// A heavy one is bound by its GEMM, in which cuDNN is better.
constexpr int64_t kLightWork = int64_t{1} << 28, kHeavyWork = int64_t{1} << 30;

int64_t work_of_step(const RecurrentStack& stack) {
  return stack.batch * stack.gates() * stack.hidden_size * stack.hidden_size;
}

/// Stands for all stacks like `stack`, so that batches of every length and size share few timings.
RecurrentStack representative(RecurrentStack stack) {
  constexpr int64_t kShort = 4, kLong = 32;
  stack.steps = stack.steps < kShort ? 1 : stack.steps < kLong / 2 ? kLong / 4 : kLong;
  stack.batch = power_of_two_from(stack.batch);
  stack.allow_tf32 = false;
  return stack;
}

class TimedChoice : public CellLoopChoice {
 public:
  explicit TimedChoice(Gpu& gpu) : gpu_(gpu) {}

  bool prefers_cell_loops(const RecurrentStack& stack, const MakeTrials& make) override {
    const GpuLock lock(gpu_);
    if (!has_cell_kernels(gpu_, stack)) return false;
    if (is_narrow(stack) || work_of_step(stack) < kLightWork) return true;
    const RecurrentStack trial = representative(stack);
    if (!choices_.contains(trial)) choices_.emplace(trial, wins_trial(trial, make));
    return choices_.at(trial);
  }

 private:
  bool wins_trial(const RecurrentStack& stack, const MakeTrials& make) {
    // Where nothing can be timed, the first candidate is taken.
    const size_t ours = work_of_step(stack) < kHeavyWork ? 0 : 1;
    // As graphs, so that the host's speed is not what is measured.
    std::optional<Trials> trials;
    std::array<std::optional<Graph>, 2> graphs;
    const auto run = [&](size_t candidate) {
      if (!trials) trials = make(stack);
      if (!graphs[candidate]) {
        const std::function<void()>& work =
            candidate == ours ? trials->cell_loops : trials->library;
        work();  // Its GEMMs are tuned, which they cannot be while a graph is recorded.
        graphs[candidate].emplace(gpu_, work);
      }
      graphs[candidate]->launch(gpu_);
    };
    const std::string problem =
        concat("cell loops or cuDNN ", cudnnGetVersion(), ' ', stack.dtype, ' ',
               Shape{stack.gates(), stack.steps, stack.batch, stack.input_size, stack.hidden_size,
                     stack.layers, stack.training});
    return fastest_candidate(gpu_, problem, graphs.size(), run) == ours;
  }

  Gpu& gpu_;
  std::map<RecurrentStack, bool> choices_;
};

const Offer<CellLoopChoice> kCellLoopOffer(DeviceType::kCUDA,
                                           [](Device device) -> std::shared_ptr<CellLoopChoice> {
                                             return std::make_shared<TimedChoice>(gpu_of(device));
                                           });

}  // namespace
}  // namespace mezzo::cuda
