#include <cmath>
#include <limits>

#include "mezzo/cpu/elements.h"
#include "mezzo/cpu/evaluator.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

using prim::Reduction;

/// The running results of one reduced expression, for each output of each part of the work.
template <class T>
class Accumulators {
 public:
  /// Floats accumulate in float64.
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

  Accumulators(Reduction reduction, int64_t count)
      : reduction_(reduction), values_(count, identity(reduction)) {
    if (reduction >= Reduction::kArgMax) positions_.resize(count);
  }

  /// Takes `count` values, from reduced position `first` on, into one accumulator.
  void add_run(int64_t target, const T* values, int64_t count, int64_t first) {
    if (reduction_ == Reduction::kSum) {
      values_[target] = Wrapping<Wide>(values_[target]) + sum(values, count);
    } else {
      add_each<0>(target, values, count, first);
    }
  }

  /// Takes one value, at reduced position `position`, into each of `count` accumulators.
  void add_across(int64_t target, const T* values, int64_t count, int64_t position) {
    add_each<1>(target, values, count, position);
  }

  /// Folds every later part into the first.
  void join_parts(int64_t outputs) {
    for (int64_t part = outputs; part < std::ssize(values_); part += outputs) {
      for (int64_t i = 0; i < outputs; ++i) {
        add_each<1>(i, &values_[part + i], 1, positions_.empty() ? 0 : positions_[part + i]);
      }
    }
  }

  Wide* values() { return values_.data(); }
  const int64_t* positions() const { return positions_.data(); }

 private:
  static Wide identity(Reduction reduction) {
    using Limits = std::numeric_limits<Wide>;
    if (reduction == Reduction::kSum) return 0;
    if (reduction == Reduction::kProduct) return 1;
    if (reduction == Reduction::kMax || reduction == Reduction::kArgMax) {
      return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    }
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }

  /// Either the target moves with the values (kStep 1), or the reduced position does (kStep 0).
  template <int kStep, class Value>
  void add_each(int64_t target, const Value* values, int64_t count, int64_t position) {
    Wide* __restrict totals = &values_[target];
    const auto each = [&](auto combine) {
      for (int64_t i = 0; i < count; ++i) combine(totals[i * kStep], Wide(values[i]), i);
    };
    const auto keep_first = [&](auto beats) {
      each([&](Wide& best, Wide x, int64_t i) {
        if (!beats(x, best) && (!std::isnan(x) || std::isnan(best))) return;
        best = x;
        positions_[target + i * kStep] = position + i * (1 - kStep);
      });
    };
    switch (reduction_) {
      case Reduction::kSum:
        return each([](Wide& total, Wide x, int64_t) { total = Wrapping<Wide>(total) + x; });
      case Reduction::kProduct:
        return each([](Wide& total, Wide x, int64_t) { total = Wrapping<Wide>(total) * x; });
      case Reduction::kMax:
        return each([](Wide& top, Wide x, int64_t) { top = x > top || std::isnan(x) ? x : top; });
      case Reduction::kMin:
        return each([](Wide& low, Wide x, int64_t) { low = x < low || std::isnan(x) ? x : low; });
      case Reduction::kArgMax:
        return keep_first(std::greater<Wide>());
      case Reduction::kArgMin:
        return keep_first(std::less<Wide>());
    }
  }

  Reduction reduction_;
  std::vector<Wide> values_;
  std::vector<int64_t> positions_;
};

struct Range {
  int64_t begin, end;
  static Range part(int64_t index, int64_t parts, int64_t count) {
    return {index * count / parts, (index + 1) * count / parts};
  }
};

template <class T>
class Reducer {
 public:
  explicit Reducer(const prim::Reduce& reduce)
      : reduce_(reduce),
        plan_(plan_loop(reduce)),
        loop_(plan_.joined()),
        kept_(plan_.kept.shape.numel()),
        reduced_(plan_.reduced.shape.numel()) {
    // The split depends on sizes alone, so results are the same for any number of threads.
    const int64_t tasks = std::clamp<int64_t>(kept_ * reduced_ / kElementGrain, 1, 64);
    kept_parts_ = std::clamp<int64_t>(kept_ / (plan_.kept_is_inner ? kBlock : 1), 1, tasks);
    reduced_parts_ = std::clamp<int64_t>(reduced_, 1, tasks / kept_parts_);
    results_.assign(reduce.formula.program->results().size(),
                    Accumulators<T>(reduce.reduction, reduced_parts_ * kept_));
  }

  void run() {
    if (kept_ == 0) return;
    const int64_t tasks = reduced_ > 0 ? kept_parts_ * reduced_parts_ : 0;
    parallel_for(tasks, 1, [&](int64_t begin, int64_t end) {
      Evaluator<T> evaluator(reduce_.formula, loop_);
      for (int64_t task = begin; task < end; ++task) run_task(evaluator, task);
    });
    for (size_t i = 0; i < results_.size(); ++i) {
      results_[i].join_parts(kept_);
      auto* values = results_[i].values();
      if constexpr (std::is_floating_point_v<T>) {
        for (int64_t k = 0; k < kept_; ++k) values[k] *= reduce_.scale;
      }
      store_output(values, i);
    }
    if (reduce_.finds_position()) store_output(results_[0].positions(), 1);
  }

 private:
  void run_task(Evaluator<T>& evaluator, int64_t task) {
    const int64_t part = task / kept_parts_;
    const Range kept = Range::part(task % kept_parts_, kept_parts_, kept_);
    const Range reduced = Range::part(part, reduced_parts_, reduced_);
    const Range outer = plan_.kept_is_inner ? reduced : kept;
    const Range inner = plan_.kept_is_inner ? kept : reduced;
    if (inner.end - inner.begin == row_length()) {
      consume(evaluator, {outer.begin * row_length(), outer.end * row_length()}, part);
      return;
    }
    for (int64_t row = outer.begin; row < outer.end; ++row) {
      consume(evaluator, {row * row_length() + inner.begin, row * row_length() + inner.end}, part);
    }
  }

  /// Accumulates a range of the joined loop, whose blocks may hold many short rows.
  void consume(Evaluator<T>& evaluator, Range range, int64_t part) {
    for (int64_t position = range.begin; position < range.end; position += kBlock) {
      const int64_t count = std::min(kBlock, range.end - position);
      evaluator.evaluate(position, count);
      int64_t row = position / row_length(), column = position % row_length();
      for (int64_t done = 0; done < count; ++row, column = 0) {
        const int64_t length = std::min(count - done, row_length() - column);
        for (size_t i = 0; i < results_.size(); ++i) {
          const T* values = evaluator.result(i) + done;
          if (plan_.kept_is_inner) {
            results_[i].add_across(part * kept_ + column, values, length, row);
          } else {
            results_[i].add_run(part * kept_ + row, values, length, column);
          }
        }
        done += length;
      }
    }
  }

  template <class Value>
  void store_output(const Value* values, size_t output) const {
    store_along(values, reduce_.outputs[output], plan_.kept,
                reduce_.formula.operands.size() + output, 0, kept_);
  }

  int64_t row_length() const { return plan_.kept_is_inner ? kept_ : reduced_; }

  const prim::Reduce& reduce_;
  ReduceLoop plan_;
  Loop loop_;
  int64_t kept_, reduced_, kept_parts_, reduced_parts_;
  std::vector<Accumulators<T>> results_;
};

}  // namespace

void run(const prim::Reduce& reduce) {
  with_compute_type(reduce.formula.compute, [&]<class T>(T) { Reducer<T>(reduce).run(); });
}

}  // namespace mezzo::cpu
