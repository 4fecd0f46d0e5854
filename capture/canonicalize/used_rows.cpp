#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// One row in each of `groups` runs of `period`, such as the first token of each sequence.
struct PickedRows {
  int64_t groups, period, first;

  /// If `view` is that of a whole buffer, and leaves out enough to matter.
  static std::optional<PickedRows> of(const Tensor& view) {
    constexpr int64_t kLeastPeriod = 4, kLeastRows = 1024;
    const Shape order = memory_order(view.layout());
    if (order.empty() || order.size() > 2 || (order.size() == 2 && view.stride(order[1]) != 1))
      return {};
    const int64_t width = order.size() == 2 ? view.size(order[1]) : 1,
                  stride = view.stride(order[0]), offset = view.layout().offset,
                  all = view.size(order[0]) * stride;
    const bool fits = stride % width == 0 && offset % width == 0 &&
                      stride >= kLeastPeriod * width && all >= kLeastRows * width &&
                      all * size_of(view.dtype()) == view.storage()->bytes();
    return fits ? std::optional(PickedRows{all / stride, stride / width, offset / width})
                : std::nullopt;
  }

  /// How many leading dimensions of `shape` number the rows.
  std::optional<int> dims_in(const Shape& shape) const {
    int64_t rows = 1;
    for (int d = 0; d < shape.size(); ++d) {
      rows *= shape[d];
      if (rows == groups * period) return d + 1;
    }
    return {};
  }
  /// These rows of a contiguous tensor, as [groups, ...].
  Layout within(const Shape& shape) const {
    const int last = dims_in(shape).value() - 1;
    const Shape strides = contiguous_strides(shape);
    Layout view{{shape.begin() + last, shape.end()},
                {strides.begin() + last, strides.end()},
                first * strides[last]};
    view.shape[0] = groups;
    view.strides[0] *= period;
    return view;
  }
  bool operator==(const PickedRows&) const = default;
};

/// The picked rows of a buffer, and a temporary that holds only those.
struct Narrowed {
  PickedRows rows;
  Tensor whole, spread, packed;
};
using NarrowedBuffers = std::map<const Storage*, Narrowed>;

/// Whether each result is zero wherever the operands for which `is_zero` holds are.
bool keeps_zeros(const Formula& formula, const std::function<bool(const Operand&)>& is_zero) {
  std::vector<bool> zero;
  for (const auto& [opcode, arguments, constant] : formula.program->code()) {
    const auto at = [&, &arguments = arguments](int i) -> bool { return zero[arguments[i]]; };
    const auto is = [opcode = opcode](auto... any) { return ((opcode == any) || ...); };
    using enum Opcode;
    zero.push_back((is(kInput) && is_zero(formula.operands[arguments[0]])) ||
                   (is(kConstant) && constant == 0) ||
                   (is(kNeg, kAsFloat16, kAsBFloat16, kDiv) && at(0)) ||
                   (is(kMul) && (at(0) || at(1))) || (is(kAdd, kSub) && at(0) && at(1)) ||
                   (is(kWhere) && at(1) && at(2)));
  }
  return std::ranges::all_of(formula.program->results(), [&](int at) { return zero[at]; });
}

/// Rewrites one primitive to work on the picked rows alone. With `sparse`, the buffers that are
/// zero in all other rows, it must be known to give zeros there too, and may then sum over the
/// rows.
class Narrower {
 public:
  Narrower(StepGraph& graph, size_t position, PickedRows rows, const NarrowedBuffers* sparse)
      : work(graph.primitives[position]), graph_(graph), rows_(rows), sparse_(sparse) {
    std::visit([&](auto& specific) { narrow(specific); }, work);
  }

  bool is_possible = true;
  Primitive work;
  NarrowedBuffers outputs;
  /// These go first. They store the noise of all rows, as it depends on an element's position.
  std::vector<prim::Map> preparations;

 private:
  const Narrowed* find(const Tensor& x) const {
    for (const NarrowedBuffers* known : {&outputs, sparse_}) {
      if (known == nullptr || !x.defined()) continue;
      const auto found = known->find(x.storage().get());
      if (found != known->end() && found->second.rows == rows_) return &found->second;
    }
    return nullptr;
  }

  /// Whether `x` is a whole buffer with a row for each of the loop's.
  bool has_rows(const Tensor& x, const Shape& loop) const {
    const std::optional<int> dims = rows_.dims_in(loop);
    return dims && x.dim() == loop.size() && x.is_contiguous() && x.layout().offset == 0 &&
           bytes_touched(x) == x.storage()->bytes() &&
           std::equal(loop.begin(), loop.begin() + *dims, x.shape().begin());
  }
  bool is_sparse(const Tensor& x, const Shape& loop) const {
    return find(x) != nullptr && find(x)->whole.dtype() == x.dtype() && has_rows(x, loop);
  }

  Tensor picked(const Tensor& x, const Shape& loop) {
    const std::optional<Operand> seen =
        rows_.dims_in(loop) ? seen_through(x, {loop, contiguous_strides(loop)}, rows_.within(loop))
                            : std::nullopt;
    is_possible &= seen.has_value();
    if (!seen) return x;
    const Narrowed* known = find(x);
    return (known != nullptr ? relocated(seen->tensor, known->spread, known->packed) : std::nullopt)
        .value_or(seen->tensor);
  }

  void narrow(Formula& formula, const Shape& loop) {
    const auto is_zero = [&](const Operand& x) {
      return x.is_tensor() ? is_sparse(unexpanded(x.tensor), loop)
                           : x.kind == Operand::Kind::kScalar && x.scalar.to<double>() == 0;
    };
    is_possible &= sparse_ == nullptr || keeps_zeros(formula, is_zero);
    for (Operand& read : formula.operands) {
      if (read.kind == Operand::Kind::kScalar || !is_possible) continue;
      if (!read.is_tensor()) {
        const Tensor all = graph_.temporary(loop, formula.compute, device_);
        preparations.push_back({{&Program::identity(), formula.compute, {read}}, {all}});
        read = all;
      }
      read = picked(read.tensor, loop);
    }
  }

  void narrow_output(Tensor& x, const Shape& loop) {
    is_possible &= has_rows(x, loop) && graph_.maker_of(x).has_value();
    if (!is_possible) return;
    const Tensor spread = x.alias(rows_.within(x.shape())),
                 packed = graph_.temporary(spread.shape(), x.dtype(), x.device());
    outputs[x.storage().get()] = {rows_, x, spread, packed};
    x = packed;
  }

  void narrow(prim::Map& map) {
    const Shape loop = map.outputs[0].shape();
    device_ = map.outputs[0].device();
    is_possible &= std::ranges::any_of(map.formula.operands, &Operand::is_tensor);
    narrow(map.formula, loop);
    for (Tensor& x : map.outputs) narrow_output(x, loop);
  }

  void narrow(prim::Reduce& reduce) {
    const Shape loop = reduce.shape;
    device_ = reduce.outputs[0].device();
    const std::optional<int> dims = rows_.dims_in(loop);
    is_possible &= dims && reduce.reduction == prim::Reduction::kSum;
    narrow(reduce.formula, loop);
    for (Tensor& x : reduce.outputs) {
      const bool sums_over_rows =
          dims && Shape(x.shape().begin(), x.shape().begin() + *dims).numel() == 1;
      sparse_ != nullptr&& sums_over_rows ? void(x = picked(x, loop)) : narrow_output(x, loop);
    }
    if (is_possible) reduce.shape = rows_.within(loop).shape;
  }

  void narrow(prim::RowPasses& passes) {
    for (prim::Reduce& reduce : passes.reductions) {
      is_possible &= has_rows(reduce.outputs[0], reduce.shape);
      narrow(reduce);
    }
    for (prim::Reduce& reduce : passes.column_sums) narrow(reduce);
    narrow(passes.map);
  }

  void narrow(prim::Matmul& gemm) {
    const auto is_matrix_of_rows = [&](const Tensor& x) { return rows_.dims_in(x.shape()) == 1; };
    const auto is_zero = [&](const Tensor& x) {
      return is_sparse(x, x.shape()) && is_matrix_of_rows(x);
    };
    const auto pick = [&](const Tensor& x) {
      return x.alias({x.shape().with(0, rows_.groups),
                      x.strides().with(0, x.stride(0) * rows_.period),
                      x.layout().offset + x.stride(0) * rows_.first});
    };
    const auto rows_of = [&](const Tensor& x) {
      return is_zero(x) ? views::reshape(find(x)->packed, x.shape().with(0, rows_.groups))
                        : pick(x);
    };
    is_possible &= gemm.out.dim() == 2;
    if (!is_possible) return;
    if (const Tensor left = views::transposed(gemm.a); is_zero(left) || is_zero(gemm.b)) {
      gemm.a = views::transposed(rows_of(left));
      gemm.b = rows_of(gemm.b);
      return;
    }
    is_possible &= is_matrix_of_rows(gemm.out) && !gemm.accumulate &&
                   (sparse_ == nullptr || (is_zero(gemm.a) && !gemm.bias.defined()));
    if (is_possible) gemm.a = rows_of(gemm.a);
    narrow_output(gemm.out, gemm.out.shape());
  }

  void narrow(auto& /*other*/) { is_possible = false; }

  StepGraph& graph_;
  PickedRows rows_;
  const NarrowedBuffers* sparse_;
  Device device_;
};

/// The gradient of picking rows: a buffer of zeros, into which `position` writes those rows.
void note_sparse_result(StepGraph& graph, size_t position, NarrowedBuffers& sparse) {
  if (!is_one_of<prim::Map, prim::Matmul>(graph.primitives[position])) return;
  for (const Use& use : graph.uses(position)) {
    const std::vector<size_t>& writers = graph.writers(use.buffer);
    if (use.access != Fields::Access::kWrite || writers.size() != 2 || writers[1] != position ||
        graph.readers(use.buffer).empty() || graph.readers(use.buffer)[0] <= position)
      continue;
    const auto* clearing = graph.as<prim::Map>(writers[0]);
    const std::optional<PickedRows> rows = PickedRows::of(use.tensor);
    if (!rows || clearing == nullptr || !writes_zeros(*clearing) ||
        !graph.is_whole_temporary(clearing->outputs[0]) ||
        clearing->outputs[0].dtype() != use.tensor.dtype())
      continue;
    const Tensor &spread = use.tensor,
                 packed =
                     graph.temporary(spread.shape(), spread.dtype(), spread.device())
                         .alias({spread.shape(), strides_like(spread.shape(), spread.strides())});
    Primitive work = graph.primitives[position];
    for_each_tensor(work,
                    [&](Tensor& x, auto) { x = x.storage() == spread.storage() ? packed : x; });
    graph.insert_before(position, std::move(work));
    graph.replace(position, prim::Map{value_of(packed), {spread}});
    sparse[spread.storage().get()] = {*rows, clearing->outputs[0], spread, packed};
    return;
  }
}

/// Each result is also stored whole, which is dead code if all its readers are narrowed too.
void follow_zeros(StepGraph& graph) {
  NarrowedBuffers sparse;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::vector<Use> uses = graph.uses(position);
    const auto read = std::ranges::find_if(
        uses, [&](const Use& use) { return sparse.contains(use.tensor.storage().get()); });
    if (read == uses.end()) {
      note_sparse_result(graph, position, sparse);
      continue;
    }
    Narrower narrow(graph, position, sparse.at(read->tensor.storage().get()).rows, &sparse);
    if (!narrow.is_possible) continue;
    for (const prim::Map& map : narrow.preparations) graph.insert_before(position, map);
    graph.insert_before(position, narrow.work);
    for (const auto& [storage, x] : narrow.outputs) {
      graph.insert_before(position, prim::Map{value_of(0), {x.whole}});
      graph.insert_before(position, prim::Map{value_of(x.packed), {x.spread}});
    }
    graph.remove(position);
    sparse.merge(narrow.outputs);
  }
}

/// If all that is read of the results of `position` is some picked rows, it makes only those.
void follow_reads(StepGraph& graph, size_t position) {
  if (!is_one_of<prim::Map, prim::Reduce, prim::RowPasses, prim::Matmul>(
          graph.primitives[position]))
    return;
  std::map<size_t, Primitive> readers;
  std::optional<PickedRows> rows;
  for (const Use& result : graph.uses(position)) {
    if (!result.writes()) continue;
    for (const size_t reader : graph.readers(result.buffer)) {
      if (reader == position) continue;
      for (const Use& use : graph.uses(reader)) {
        if (use.buffer == result.buffer && !rows) rows = PickedRows::of(use.tensor);
      }
      if (!rows) return;
      readers.try_emplace(reader, graph.primitives[reader]);
    }
  }
  if (!rows) return;
  Narrower narrow(graph, position, *rows, nullptr);
  for (auto& [reader, work] : readers) {
    for_each_tensor(work, [&](Tensor& x, auto) {
      const auto found = narrow.outputs.find(x.storage().get());
      if (found == narrow.outputs.end()) return;
      const std::optional<Tensor> moved = relocated(x, found->second.spread, found->second.packed);
      narrow.is_possible &= moved.has_value();
      x = moved.value_or(x);
    });
  }
  if (!narrow.is_possible) return;
  for (const prim::Map& map : narrow.preparations) graph.insert_before(position, map);
  graph.replace(position, narrow.work);
  for (auto& [reader, work] : readers) graph.replace(reader, std::move(work));
}

}  // namespace

void narrow_to_used_rows(StepGraph& graph) {
  const size_t edits = graph.edits();
  follow_zeros(graph);
  graph.close_gaps();
  if (graph.edits() != edits) remove_dead_code(graph);
  graph.close_gaps();
  for (size_t position = graph.primitives.size(); position-- > 0;) follow_reads(graph, position);
}

}  // namespace mezzo::capturing
