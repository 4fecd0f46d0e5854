#include <cmath>

#include <Eigen/Core>

#include "mezzo/cpu/elements.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

template <class T>
void run_rows(const prim::CrossEntropy& loss, int64_t begin, int64_t end) {
  const Tensor& logits = loss.logits;
  const int64_t classes = logits.size(1), row_bytes = logits.stride(0) * size_of(logits.dtype());
  Eigen::ArrayX<T> row(classes);
  for (int64_t r = begin; r < end; ++r) {
    const int64_t target = loss.targets.data<int64_t>()[r];
    if (loss.spreads.defined()) loss.spreads.data<T>()[r] = 0;
    if (target == loss.ignore_index) {
      loss.losses.data<T>()[r] = loss.peaks.data<T>()[r] = loss.log_sums.data<T>()[r] = 0;
      continue;
    }
    MEZZO_CHECK_AS(IndexError, target >= 0 && target < classes,
                   prim::index_error_message(loss.op, target, classes));
    load(row.data(), logits.data<std::byte>() + r * row_bytes, logits.dtype(), 1, classes);
    const T peak = row.maxCoeff(), log_sum = std::log((row - peak).exp().sum());
    loss.peaks.data<T>()[r] = peak;
    loss.log_sums.data<T>()[r] = log_sum;
    loss.losses.data<T>()[r] = log_sum - (row[target] - peak);
    if (!loss.spreads.defined()) continue;
    row = log_sum - (row - peak);
    if (loss.weights.defined()) row *= Eigen::ArrayX<T>::Map(loss.weights.data<T>(), classes);
    loss.spreads.data<T>()[r] = row.sum();
  }
}

}  // namespace

void run(const prim::CrossEntropy& loss) {
  const auto rows = loss.losses.dtype() == kFloat64 ? run_rows<double> : run_rows<float>;
  parallel_for(loss.logits.size(0), kElementGrain / loss.logits.size(1),
               [&](int64_t begin, int64_t end) { rows(loss, begin, end); });
}

}  // namespace mezzo::cpu
