#include "mezzo/capture/fusion/loss_chain.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/cost.h"
#include "mezzo/lowering/regions.h"
#include "mezzo/lowering/row_ranges.h"

namespace mezzo::capturing {
namespace {

/// What `x` will hold at `position` in the call that is being compiled. Undefined unless a few maps
/// make it of the step's inputs.
Tensor foreseen(const StepGraph& graph, const Tensor& x, size_t position, int& maps_left) {
  const std::vector<size_t>& writers = graph.writers(x);
  if (writers.empty() || writers[0] >= position) return graph.is_kept(x) ? x : Tensor();
  if (graph.is_kept(x) && !graph.buffers[graph.buffer_of(x)].made_by_step) return {};
  const Tensor memory = filled({x.storage()->bytes()}, 0, kUInt8, x.device());
  bool is_known = true;
  for (auto writer = writers.begin(); writer != writers.end() && *writer < position; ++writer) {
    Primitive trial = graph.primitives[*writer];
    if (!is_one_of<prim::Map, prim::MapEach>(trial) || --maps_left < 0) return {};
    for_each_tensor(trial, [&](Tensor& y, Fields::Access access) {
      if (y.storage() == x.storage()) {
        y = Tensor(memory.storage(), y.dtype(), y.layout());
      } else {
        y = access == Fields::Access::kRead ? foreseen(graph, y, *writer, maps_left) : Tensor();
        is_known &= y.defined();
      }
    });
    if (!is_known) return {};
    dispatch(std::move(trial));
  }
  return {memory.storage(), x.dtype(), x.layout()};
}

/// Moves the rows that count to the front, and works on those alone.
class RowSkipper {
 public:
  RowSkipper(StepGraph& graph, const LossChain& chain)
      : graph_(graph),
        chain_(chain),
        region_(*graph.as<prim::Region>(chain.loss)),
        loss_(std::get<prim::CrossEntropy>(region_.anchor)),
        device_(loss_.logits.device()) {}

  bool is_possible() const {
    auto* backend = service<prim::FirstRowsSupport>(device_);
    const auto can_skip = [&](size_t member) {
      if (const auto* map = graph_.as<prim::Map>(member))
        return writes_zeros(*map) && chain_.holder_of(map->outputs[0]) == &chain_.buffers[1];
      if (const auto* sum = graph_.as<prim::Reduce>(member)) {
        const Tensor* rows = rows_summed_by(*sum);
        return rows != nullptr && is_gradient(*rows) && sum->outputs[0].dtype() == kFloat32 &&
               sum->outputs[0].is_contiguous();
      }
      const auto* gemm = graph_.as<prim::Matmul>(member);
      if (gemm == nullptr) return true;
      const bool sums = chain_.sums_over_rows(*gemm);
      return !gemm->accumulate && backend->takes({*gemm, {}, sums}) &&
             (member == chain_.layer
                  ? chain_.holder_of(gemm->a) == nullptr
                  : is_gradient(gemm->a) != is_gradient(gemm->b) && !gemm->bias.defined() &&
                        chain_.holder_of(gemm->out) == nullptr);
    };
    return backend != nullptr && is_half(loss_.logits.dtype()) &&
           chain_.members[0] == chain_.layer && is_zero_if_ignored(loss_, region_.epilogue) &&
           region_.stored[0].dtype() == loss_.logits.dtype() &&
           region_.stored[0].layout() == loss_.logits.layout() &&
           graph_.readers(loss_.logits) == std::vector{chain_.loss} &&
           std::ranges::all_of(chain_.members, can_skip);
  }

  /// Judged by the batch at hand. Mezzo's GEMMs are a little slower than the library's, and moving
  /// the rows takes a dozen small launches.
  bool pays() const {
    constexpr double kSlowdown = 1.25, kMovingMicroseconds = 30;
    constexpr int kGemms = 3;
    const double whole = kGemms * microseconds_of(graph_.primitives[chain_.layer]);
    int maps_left = 8;
    const Tensor targets = whole > kMovingMicroseconds
                               ? foreseen(graph_, loss_.targets, chain_.loss, maps_left)
                               : Tensor();
    if (!targets.defined()) return false;
    const int64_t counted = sum_to({}, counts(targets), kInt64).item<int64_t>();
    const int64_t used = round_up(std::max<int64_t>(counted, 1), prim::FirstRows::kRowMultiple);
    const double share = static_cast<double>(used) / static_cast<double>(chain_.rows);
    return kSlowdown * share * whole + kMovingMicroseconds < whole;
  }

  void rewrite() {
    order_rows();
    for (const size_t member : chain_.members) {
      if (const auto* map = graph_.as<prim::Map>(member)) {
        add(prim::Map{map->formula, {moved(map->outputs[0], 0)}});
      } else if (const auto* sum = graph_.as<prim::Reduce>(member)) {
        // Rows of ones are padded, so that TMA can read them.
        const Tensor ones = temporary({1, round_up(chain_.rows, 8)}, loss_.logits.dtype());
        add(prim::Map{value_of(1), {ones}});
        add_bounded(prim::Matmul{views::slice(ones, 1, 0, chain_.rows),
                                 moved(*rows_summed_by(*sum), 0), sum->outputs[0]},
                    true);
      } else {
        rewrite_gemm_or_loss(member);
      }
      graph_.remove(member);
    }
  }

 private:
  bool is_gradient(const Tensor& x) const { return chain_.holder_of(x) == &chain_.buffers[1]; }
  Formula counts(const Tensor& targets) const {
    return formula([](Expr target, Expr ignored) { return target != ignored; }, targets,
                   loss_.ignore_index);
  }
  Tensor temporary(const Shape& shape, DType dtype) {
    return graph_.temporary(shape, dtype, device_);
  }
  void add(Primitive work) {
    work.origin = graph_.primitives[chain_.loss].origin;
    graph_.insert_before(chain_.members[0], std::move(work));
  }
  Tensor add_map(Formula values) {
    Tensor result = temporary(values.shape(), kInt64);
    add(prim::Map{std::move(values), {result}});
    return result;
  }
  void add_bounded(decltype(prim::FirstRows::work) work, bool sums_over_rows) {
    add(prim::FirstRows{std::move(work), count_, sums_over_rows});
  }
  Tensor picked(const Tensor& x, const Tensor& positions) {
    Tensor result = temporary(x.shape(), x.dtype());
    add(prim::Gather{x, {loss_.op, 0, slice_positions(positions, x.shape(), 0)}, result});
    return result;
  }

  void order_rows() {
    const int64_t rows = chain_.rows;
    const auto as_row = [&](const Tensor& x) { return views::reshape(x, {1, rows}); };
    const auto as_line = [&](const Tensor& x) { return views::reshape(x, {1, rows, 1}); };
    const Tensor counted = temporary({rows}, kInt64), ranks = temporary({rows}, kInt64),
                 found = temporary({rows}, kInt64), total = views::slice(counted, 0, rows - 1, 1);
    flags_ = temporary({rows}, kBool);
    add(prim::Map{counts(loss_.targets), {flags_}});
    add(prim::Scan{as_line(flags_), false, as_line(counted)});
    add(prim::Map{{&Program::identity(), kInt64, {Operand::coordinate(0)}}, {ranks}});
    add(prim::Search{as_row(counted), as_row(ranks), true, as_row(found)});
    sources_ =
        add_map(formula([](Expr row, Expr last) { return minimum(row, last); }, found, rows - 1));
    places_ = add_map(formula([](Expr so_far) { return maximum(so_far - 1, 0); }, counted));
    const auto rounded = [](Expr used, Expr multiple, Expr all) {
      const Expr above = maximum(used, 1) + multiple - 1;
      return minimum(above - fmod(above, multiple), all);
    };
    count_ = add_map(formula(rounded, total, prim::FirstRows::kRowMultiple, rows));
    const auto target = [](Expr own, Expr row, Expr all, Expr ignored) {
      return where(row < all, own, ignored);
    };
    moved_.emplace_back(loss_.targets, add_map(formula(target, picked(loss_.targets, sources_),
                                                       found, rows, loss_.ignore_index)));
  }

  /// `x` with its rows, along `dim`, in their new order. The gradient replaces the logits.
  Tensor moved(const Tensor& x, int dim) {
    if (chain_.holder_of(x) != nullptr) return {loss_.logits.storage(), x.dtype(), x.layout()};
    if (dim == 1) return views::transposed(moved(views::transposed(x), 0));
    for (const auto& [known, result] : moved_) {
      if (same_places(x, known)) return result;
      if (known.dim() == 1 && same_places(x, views::unsqueeze(known, 1)))
        return views::unsqueeze(result, 1);
    }
    return moved_.emplace_back(x, picked(x, sources_)).second;
  }

  void rewrite_gemm_or_loss(size_t member) {
    const auto* gemm = graph_.as<prim::Matmul>(member);
    const bool sums = gemm != nullptr && chain_.sums_over_rows(*gemm);
    // Results that have a row for each target are made in the new order, and then moved back.
    Tensors results;
    for (const Use& use : graph_.uses(member)) {
      if (!use.writes() || sums || chain_.holder_of(use.tensor) != nullptr) continue;
      results.push_back(use.tensor);
      moved_.emplace_back(use.tensor, temporary(use.tensor.shape(), use.tensor.dtype()));
    }
    const auto move = [&](Tensor& x, int dim) { x = moved(x, dim); };
    if (gemm != nullptr) {
      add_bounded(with_rows_cut(*gemm, sums, move), sums);
    } else {
      add_bounded(with_rows_cut(region_, move), false);
    }
    for (const Tensor& x : results) {
      if (!graph_.is_kept(x) &&
          std::ranges::count(graph_.readers(x), member) == std::ssize(graph_.readers(x)))
        continue;
      const auto unless_ignored = [](Expr value, Expr counts) { return where(counts, value, 0); };
      add(prim::Map{formula(unless_ignored, picked(moved(x, 0), places_),
                            x.dim() == 1 ? flags_ : views::unsqueeze(flags_, 1)),
                    {x}});
    }
  }

  StepGraph& graph_;
  const LossChain& chain_;
  const prim::Region region_;
  const prim::CrossEntropy& loss_;
  Device device_;
  /// For each old row: whether it counts, and then its new place. For each new one: where it was.
  Tensor flags_, places_, sources_;
  Tensor count_;
  std::vector<std::pair<Tensor, Tensor>> moved_;
};

}  // namespace

void skip_ignored_rows(StepGraph& graph) {
  // The order of sums must then not depend on the batch with which a run happens to start.
  if (are_deterministic_algorithms_enabled()) return;
  const auto is_wanted = [&](const LossChain& chain) {
    const RowSkipper skipper(graph, chain);
    return skipper.is_possible() && skipper.pays();
  };
  for (const LossChain& chain : gather_loss_chains(graph, is_wanted))
    RowSkipper(graph, chain).rewrite();
}

}  // namespace mezzo::capturing
