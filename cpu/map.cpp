#include <numeric>

#include "mezzo/cpu/elements.h"
#include "mezzo/cpu/evaluator.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

/// Which outputs of a map are stored.
struct Stored {
  bool first = true, others = true;
};

/// Returns the sum of the result that has no output, if there is one.
template <class T>
double run_map(const prim::Map& map, const Loop& loop, Stored stored) {
  const int64_t count = loop.shape.numel(), blocks = ceil_div(count, kBlock);
  const size_t first_output = map.formula.operands.size(), outputs = map.outputs.size();
  // One sum for each block, so that the total does not depend on the threads.
  std::vector<double> sums(map.formula.program->results().size() > outputs ? blocks : 0);
  const auto cost = std::ssize(map.formula.program->code()) + std::ssize(map.outputs);
  parallel_for(blocks, 4 * kElementGrain / (kBlock * cost), [&](int64_t begin, int64_t end) {
    Evaluator<T> evaluator(map.formula, loop);
    for (int64_t block = begin; block < end; ++block) {
      const int64_t position = block * kBlock, length = std::min(kBlock, count - position);
      evaluator.evaluate(position, length);
      for (size_t i = 0; i < outputs; ++i) {
        if (!(i == 0 ? stored.first : stored.others)) continue;
        store_along(evaluator.result(i), map.outputs[i], loop, first_output + i, position, length);
      }
      if (!sums.empty()) sums[block] = static_cast<double>(sum(evaluator.result(outputs), length));
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double run_map(const prim::Map& map, Stored stored = {}) {
  const Loop loop = plan_loop(map);
  double total = 0;
  with_compute_type(map.formula.compute,
                    [&]<class T>(T) { total = run_map<T>(map, loop, stored); });
  return total;
}

}  // namespace

void run(const prim::Map& map) { run_map(map); }

void run(const prim::MapEach& each) {
  const auto is_clear = [](const Tensor& flag) {
    return !flag.defined() || *flag.data<float>() == 0;
  };
  const Stored stored{is_clear(each.first_flag()), is_clear(each.unless)};
  double total = 0;
  if (stored.first || stored.others) {
    for (const prim::Map& map : each.maps) total += run_map(map, stored);
  }
  if (each.total.defined()) store(&total, each.total.data<std::byte>(), each.total.dtype(), 1, 1);
}

}  // namespace mezzo::cpu
