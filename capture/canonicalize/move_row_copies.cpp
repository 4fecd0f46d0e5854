#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// The two sides of a copy that picks or reorders rows, both as [..., columns].
struct RowCopy {
  /// Contiguous, and a view of some rows of `matrix`.
  Tensor packed, spread, matrix;

  static std::optional<RowCopy> of(const Tensor& dense, const Tensor& view, const Tensor& matrix) {
    if (!dense.layout().is_dense() || dense.shape() != view.shape()) return {};
    Layout packed{{}, {}, dense.layout().offset}, spread{{}, {}, view.layout().offset};
    for (const int64_t d : memory_order(dense.layout())) {
      packed.shape.push_back(dense.size(d));
      packed.strides.push_back(dense.stride(d));
      spread.strides.push_back(view.stride(d));
    }
    spread.shape = packed.shape;
    if (spread.shape.size() < 2 || spread.strides.back() != 1) return {};
    const RowCopy copy{dense.alias(packed), view.alias(spread), matrix};
    const bool keeps_rows = copy.rows() == matrix.size(0) &&
                            views::try_reshape(copy.spread, {copy.rows(), copy.columns()});
    const bool fits = !keeps_rows && copy.rows() <= matrix.size(0) && copy.rows_of(matrix);
    return fits ? std::optional(copy) : std::nullopt;
  }

  int64_t columns() const { return packed.size(-1); }
  int64_t rows() const { return packed.numel() / columns(); }
  /// Whether the same rows of another matrix are much less to copy.
  bool is_wider_than(const Tensor& other) const { return columns() >= 2 * other.size(1); }

  /// The same rows of another matrix.
  std::optional<Tensor> rows_of(const Tensor& other) const {
    const std::optional<Tensor> starts =
        relocated(views::select(spread, spread.dim() - 1, 0), views::select(matrix, 1, 0),
                  views::select(other, 1, 0));
    if (!starts) return {};
    Layout layout = starts->layout();
    layout.shape.push_back(other.size(1));
    layout.strides.push_back(other.stride(1));
    return other.alias(layout);
  }
  /// The first `count` columns of a matrix of `rows()` rows, in the form of `packed`.
  Tensor shaped(const Tensor& x, int64_t count) const {
    return *views::try_reshape(views::slice(x, 1, 0, count),
                               packed.shape().with(packed.dim() - 1, count));
  }
};

class RowCopyMover {
 public:
  explicit RowCopyMover(StepGraph& graph) : graph_(graph) {}

  /// From a GEMM's result to its input.
  void move_before_gemm(size_t position, const prim::Map& map) {
    const Tensor& source = map.formula.operands[0].tensor;
    const std::vector<size_t>& writers = graph_.writers(source);
    const auto* found = writers.size() == 1 ? graph_.as<prim::Matmul>(writers[0]) : nullptr;
    if (found == nullptr || found->accumulate || found->out.dim() != 2 ||
        !graph_.maker_of(found->out) || graph_.readers(source).size() != 1)
      return;
    const size_t gemm_at = writers[0];
    prim::Matmul gemm = *found;
    const std::optional<RowCopy> copy = RowCopy::of(map.outputs[0], source, gemm.out);
    if (!copy || !copy->is_wider_than(gemm.a) || copy->columns() > gemm.out.size(1)) return;
    gemm.a = picked(*copy, gemm.a, gemm_at);
    gemm.out = with_rows(*copy, gemm.out);
    graph_.replace(gemm_at, gemm);
    graph_.replace(position,
                   prim::Map{value_of(copy->shaped(gemm.out, copy->columns())), {copy->packed}});
  }

  /// From a matrix that is otherwise zeros, such as the gradient of the above, to the other sides
  /// of the GEMMs that read it.
  void move_after_gemms(size_t position, const prim::Map& map) {
    const Tensor& target = map.outputs[0];
    const std::vector<size_t> readers = graph_.readers(target), writers = graph_.writers(target);
    const std::optional<Tensor> matrix = matrix_read_by_gemm(target);
    const std::optional<RowCopy> copy =
        matrix ? RowCopy::of(map.formula.operands[0].tensor, target, *matrix) : std::nullopt;
    if (!copy || readers[0] <= writers.back() || copy->columns() > matrix->size(1)) return;
    const auto margin_of = [&](const Tensor& x) {
      return views::slice(x, 1, copy->columns(), x.size(1) - copy->columns());
    };
    const auto spares_copy = [&](size_t writer) {
      const auto* fill = graph_.as<prim::Map>(writer);
      return writer == position ||
             (fill != nullptr && writes_zeros(*fill) &&
              (writer < position ||
               relocated(fill->outputs[0], margin_of(*matrix), margin_of(*matrix))));
    };
    const auto can_follow = [&](size_t reader) { return follows(*copy, reader); };
    if (!std::ranges::all_of(writers, spares_copy) || !std::ranges::all_of(readers, can_follow))
      return;

    const Tensor rows = with_rows(*copy, *matrix);
    for (const size_t writer : writers) {
      if (writer != position) graph_.remove(writer);
    }
    graph_.replace(position,
                   prim::Map{value_of(copy->packed), {copy->shaped(rows, copy->columns())}});
    if (margin_of(rows).numel() > 0)
      graph_.insert_before(position, prim::Map{value_of(0), {margin_of(rows)}});
    for (const size_t reader : readers) read_rows(*copy, rows, reader);
  }

 private:
  Tensor with_rows(const RowCopy& copy, const Tensor& model) {
    return graph_.temporary({copy.rows(), model.size(1)}, model.dtype(), model.device());
  }

  /// Once for both passes, so that a layer's GEMMs still share their input.
  Tensor picked(const RowCopy& copy, const Tensor& matrix, size_t position) {
    const Tensor source = *copy.rows_of(matrix);
    for (const auto& [earlier, result, since] : picked_) {
      if (same_places(earlier, source) && since <= position &&
          graph_.lasts(source, since, position))
        return result;
    }
    Tensor result = with_rows(copy, matrix);
    graph_.insert_before(position,
                         prim::Map{value_of(source), {copy.shaped(result, result.size(1))}});
    picked_.emplace_back(source, result, position);
    return result;
  }

  std::optional<Tensor> matrix_read_by_gemm(const Tensor& part) const {
    for (const size_t reader : graph_.readers(part)) {
      const auto* gemm = graph_.as<prim::Matmul>(reader);
      if (gemm == nullptr || gemm->out.dim() != 2) continue;
      for (const Tensor& x : {gemm->a, views::transposed(gemm->a), gemm->b}) {
        if (x.storage() == part.storage() && x.is_contiguous() && graph_.is_whole_temporary(x))
          return x;
      }
    }
    return std::nullopt;
  }

  bool follows(const RowCopy& copy, size_t reader) const {
    const auto is_matrix = [&](const Tensor& x) { return same_places(x, copy.matrix); };
    if (const auto* sum = graph_.as<prim::Reduce>(reader))
      return rows_summed_by(*sum) != nullptr && is_matrix(*rows_summed_by(*sum));
    const auto* gemm = graph_.as<prim::Matmul>(reader);
    if (gemm == nullptr || gemm->a.storage() == gemm->b.storage()) return false;
    if (is_matrix(gemm->a))
      return !gemm->accumulate && !gemm->bias.defined() && copy.is_wider_than(gemm->out);
    if (is_matrix(gemm->b)) return copy.is_wider_than(views::transposed(gemm->a));
    return is_matrix(views::transposed(gemm->a)) && copy.is_wider_than(gemm->b);
  }

  void read_rows(const RowCopy& copy, const Tensor& rows, size_t reader) {
    if (const auto* sum = graph_.as<prim::Reduce>(reader))
      return graph_.replace(
          reader, prim::Reduce{sum->reduction, value_of(rows), rows.shape(), sum->outputs});
    prim::Matmul gemm = *graph_.as<prim::Matmul>(reader);
    if (same_places(gemm.a, copy.matrix)) {
      const Tensor out = std::exchange(gemm.out, with_rows(copy, gemm.out));
      gemm.a = rows;
      graph_.insert_before(reader, gemm);
      if (copy.rows() < out.size(0)) graph_.insert_before(reader, prim::Map{value_of(0), {out}});
      return graph_.replace(
          reader, prim::Map{value_of(copy.shaped(gemm.out, out.size(1))), {*copy.rows_of(out)}});
    }
    const bool is_right = same_places(gemm.b, copy.matrix);
    const Tensor other = picked(copy, is_right ? views::transposed(gemm.a) : gemm.b, reader);
    gemm.a = views::transposed(is_right ? other : rows);
    gemm.b = is_right ? rows : other;
    graph_.replace(reader, gemm);
  }

  StepGraph& graph_;
  std::vector<std::tuple<Tensor, Tensor, size_t>> picked_;
};

}  // namespace

void move_row_copies(StepGraph& graph) {
  RowCopyMover mover(graph);
  for (const auto move : {&RowCopyMover::move_before_gemm, &RowCopyMover::move_after_gemms}) {
    for (size_t position = 0; position < graph.primitives.size(); ++position) {
      const auto* map = graph.as<prim::Map>(position);
      if (map != nullptr && map->formula.program == &Program::identity() &&
          map->formula.operands[0].is_tensor())
        (mover.*move)(position, prim::Map(*map));
    }
  }
}

}  // namespace mezzo::capturing
