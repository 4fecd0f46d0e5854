#include <cmath>
#include <limits>

#include "mezzo/capture/canonicalize/score_flow.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/primitives/softmax.h"
#include "mezzo/core/repeated_draws.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/attention_results.h"

namespace mezzo::capturing {
namespace {

using views::transposed;

/// A batched GEMM, and the softmax or its gradient that alone takes what comes of it.
struct IntoSoftmax {
  size_t gemm;
  Flow flow;
};

/// The parts of attention that is spelt out. They are only ever seen as [batch, heads, rows,
/// columns], and without the zeros that pad GEMMs of odd sizes.
class SpeltAttention {
 public:
  SpeltAttention(StepGraph& graph, const std::map<size_t, IntoSoftmax>& by_softmax, size_t softmax)
      : graph_(graph),
        by_softmax_(by_softmax),
        softmax_at_(softmax),
        softmax_(*graph.as<prim::RowPasses>(softmax)) {}

  bool find() {
    if (!find_scores() || !find_weights() || !find_inputs() || !find_gradients()) return false;
    auto* backend = service<prim::AttentionSupport>(inputs_.query.device());
    return backend != nullptr && backend->accepts(inputs_);
  }

  void replace() {
    prim::AttentionInputs inputs = inputs_;
    // Where a whole row is filled, its weights no longer depend on its query.
    const auto unless_filled = [&](const Tensor& x) {
      const auto live = [](Expr value, Expr peak, Expr least) {
        return where(peak <= least, 0, value);
      };
      return formula(live, x, peaks_, filled_below());
    };
    if (scores_.adds || scores_.fill) inputs.mask = make_mask();
    if (scores_.fill) {
      inputs.query = like_query(inputs.query);
      graph_.insert_before(mix_at_, prim::Map{unless_filled(inputs_.query), {inputs.query}});
    }
    const prim::Attention forward{
        inputs,
        like_query(inputs.query.alias({inputs.query.shape().with(3, inputs.value.size(3))})),
        temporary(shape_.with(3, 1), kFloat32)};
    graph_.insert_before(mix_at_, forward);
    graph_.replace(mix_at_, prim::Map{value_of(forward.output), {results_.at(mix_at_)}});
    if (!doutput_.defined()) return;

    prim::AttentionBackward backward{inputs,
                                     forward.output,
                                     forward.log_sums,
                                     doutput_,
                                     like_query(inputs.query),
                                     like_query(inputs.key),
                                     like_query(inputs.value)};
    if (scores_.adds) share_out_swamped_rows(backward);
    if (inputs.learns_mask) {
      backward.dproducts = temporary(backward.products_shape(), inputs.query.dtype());
      graph_.replace(*dsoftmax_at_, prim::Map{mask_gradient(backward), {dscores_}});
    }
    graph_.insert_before(first_gradient_at_, backward);
    const auto deliver = [&](std::optional<size_t> gemm, const Formula& gradient) {
      if (gemm) graph_.replace(*gemm, prim::Map{gradient, {results_.at(*gemm)}});
    };
    deliver(dquery_at_, scores_.fill ? unless_filled(backward.dquery) : value_of(backward.dquery));
    deliver(dkey_at_, value_of(backward.dkey));
    deliver(dvalue_at_, value_of(backward.dvalue));
  }

 private:
  const prim::Matmul& gemm(size_t position) const { return *graph_.as<prim::Matmul>(position); }
  bool is_batched_gemm(size_t position) const {
    const auto* found = graph_.as<prim::Matmul>(position);
    return found != nullptr && found->out.dim() == 3 &&
           found->out.size(0) == shape_[0] * shape_[1] && !found->accumulate &&
           !found->bias.defined();
  }
  Tensor temporary(const Shape& shape, DType dtype) {
    return graph_.temporary(shape, dtype, inputs_.query.device());
  }
  /// So heads that were split off a projection can be joined again without a copy.
  Tensor like_query(const Tensor& x) {
    return temporary(x.shape(), x.dtype())
        .alias({x.shape(), strides_like(x.shape(), inputs_.query.strides().with(3, 1))});
  }

  /// Undefined if `x` is too small.
  Tensor heads(const Tensor& x, int64_t rows, int64_t columns) const {
    if (x.size(-2) < rows || x.size(-1) < columns) return {};
    const Tensor corner =
        views::slice(views::slice(x, x.dim() - 2, 0, rows), x.dim() - 1, 0, columns);
    return views::try_reshape(corner, {shape_[0], shape_[1], rows, columns}).value_or(Tensor());
  }
  Tensor scores_in(const Tensor& x) const { return heads(x, shape_[2], shape_[3]); }

  /// How `x` follows from `source`, entry for entry.
  std::optional<Affine> follow(const Flow& flow, const Tensor& source, const Tensor& x) {
    const Tensor from = scores_in(source), view = scores_in(x);
    std::optional<Affine> affine =
        from.defined() && view.defined() ? Affine::of(graph_, flow, view, joiner_) : std::nullopt;
    return affine && same_places(affine->source, from) ? affine : std::nullopt;
  }
  /// Whether `x` is `source` after the weights' dropout, if they have any.
  bool is_dropped_out(const Flow& flow, const Tensor& source, const Tensor& x) {
    const std::optional<Affine> affine = follow(flow, source, x);
    return affine && affine->scale == 1 && !affine->adds && !affine->fill &&
           std::ranges::equal(affine->dropout, dropout_, same_operand);
  }
  /// Whether a GEMM's operand holds the same values as `known`, which has lasted since `since`.
  bool is_same(const Tensor& x, size_t position, const Tensor& known, size_t since) const {
    const Tensor view = heads(x, known.size(2), known.size(3));
    return view.defined() &&
           graph_.lasts(known, std::min(since, position), std::max(since, position)) &&
           same_places(behind_copies(graph_, view, position).second,
                       behind_copies(graph_, known, position).second);
  }
  /// Notes where a GEMM's result goes. Nothing may read its padding, which will stay unwritten.
  bool note_result(size_t position, bool is_transposed, int64_t rows, int64_t columns) {
    const Tensor& out = gemm(position).out;
    const Tensor result = results_[position] =
        heads(is_transposed ? transposed(out) : out, rows, columns);
    if (!result.defined() || result.numel() == out.numel()) return result.defined();
    return !graph_.is_kept(out) && std::ranges::all_of(graph_.readers(out), [&](size_t reader) {
      const auto* copy = graph_.as<prim::Map>(reader);
      return copy != nullptr && copied_by(*copy) != nullptr &&
             relocated(*copied_by(*copy), result, result);
    });
  }

  bool find_scores() {
    const auto& [score_at, flow] = by_softmax_.at(softmax_at_);
    const Shape& own = softmax_.map.outputs[0].shape();
    if (!computes(softmax_.map.formula, prim::softmax::kValue) || own.size() < 3 ||
        softmax_.reductions[0].outputs[0].shape() != own.with(own.size() - 1, 1) ||
        own.numel() == 0)
      return false;
    const int64_t queries = own[own.size() - 2], entries = own.numel() / queries / own.back();
    // Masks tell the batch from the heads, even if the softmax does not.
    int64_t batch = own[0];
    for (const size_t map : flow.maps) {
      const Shape& shape = graph_.as<prim::Map>(map)->outputs[0].shape();
      if (own.size() == 3 && shape.size() == 4 && entries % shape[0] == 0) batch = shape[0];
      if (!graph_.inputs_last_until(map, softmax_at_)) return false;
    }
    shape_ = {batch, entries / batch, queries, own.back()};
    score_at_ = score_at;
    const std::optional<Affine> scores =
        follow(flow, gemm(score_at).out, softmax_.map.formula.operands[0].tensor);
    // A fill must leave no weight, as it is added to the scores instead of replacing them.
    constexpr double kHighestFill = -1e3;
    if (!is_batched_gemm(score_at) || !scores || !scores->dropout.empty() ||
        scores->fill.value_or(kHighestFill) > kHighestFill)
      return false;
    scores_ = *scores;
    offsets_ = joiner_.finish(std::array{scores_.offset});
    return offsets_.has_value();
  }

  bool find_weights() {
    const Tensor& weights = softmax_.map.outputs[0];
    const std::optional<Flow> flow = Flow::from(graph_, weights);
    if (!flow || flow->ends.empty()) return false;
    mix_at_ = *flow->ends.begin();
    if (!is_batched_gemm(mix_at_)) return false;
    const std::optional<Affine> mixed = follow(*flow, weights, gemm(mix_at_).a);
    if (mixed) dropout_ = mixed->dropout;
    return is_dropped_out(*flow, weights, gemm(mix_at_).a) &&
           std::ranges::all_of(flow->ends, [&](size_t end) {
             if (end == mix_at_) return true;
             if (by_softmax_.contains(end)) return !std::exchange(dsoftmax_at_, end);
             return is_batched_gemm(end) &&
                    is_dropped_out(*flow, weights, transposed(gemm(end).a)) &&
                    !std::exchange(dvalue_at_, end);
           });
  }

  bool find_inputs() {
    const prim::Matmul &score = gemm(score_at_), &mix = gemm(mix_at_);
    const int64_t features = score.a.size(2);
    given_ = {heads(score.a, shape_[2], features), heads(transposed(score.b), shape_[3], features),
              heads(mix.b, shape_[3], mix.b.size(2))};
    // With wide heads and few keys, the scores are a small part of the traffic.
    constexpr int64_t kUsualFeatures = 128;
    if (!std::ranges::all_of(given_, &Tensor::defined) || std::min(shape_[2], shape_[3]) == 1 ||
        (features > kUsualFeatures && shape_[3] < 2 * features) ||
        score.a.dtype() != mix.b.dtype() || !graph_.inputs_last_until(score_at_, mix_at_) ||
        !note_result(mix_at_, false, shape_[2], mix.b.size(2)))
      return false;
    const auto original = [&](const Tensor& x) {
      return behind_copies(graph_, x, dsoftmax_at_.value_or(mix_at_)).first;
    };
    inputs_ = {.query = original(given_[0]),
               .key = original(given_[1]),
               .value = original(given_[2]),
               .scale = scores_.scale};
    if (!dropout_.empty()) {
      // A backend drops other weights than the map did. So the pass that checkpointing repeats must
      // stay as it is, like one that has been promised the same bits.
      inputs_.noise = dropout_[0];
      const double rate = inputs_.dropout_p = dropout_[1].scalar.to<double>();
      if (RepeatedDraws::may_be_repeated(inputs_.noise) || are_deterministic_algorithms_enabled() ||
          rate >= 1 || dropout_[2].scalar.to<double>() != 1 / (1 - rate))
        return false;
    }
    return true;
  }

  bool find_gradients() {
    if (!dsoftmax_at_) return !dvalue_at_;
    const prim::Map& dsoftmax = graph_.as<prim::RowPasses>(*dsoftmax_at_)->map;
    const auto& [dweights_at, inflow] = by_softmax_.at(*dsoftmax_at_);
    const std::optional<Flow> outflow = Flow::from(graph_, dsoftmax.outputs[0]);
    const prim::Matmul& dweights = gemm(dweights_at);
    const Tensor doutput = heads(dweights.a, shape_[2], inputs_.value.size(3));
    first_gradient_at_ = std::min(dweights_at, dvalue_at_.value_or(dweights_at));
    if (!computes(dsoftmax.formula, prim::softmax::kGradient) || !outflow ||
        !is_batched_gemm(dweights_at) ||
        !same_places(dsoftmax.formula.operands[0].tensor, softmax_.map.outputs[0]) ||
        !doutput.defined() ||
        !is_dropped_out(inflow, dweights.out, dsoftmax.formula.operands[1].tensor) ||
        !is_same(transposed(dweights.b), dweights_at, given_[2], mix_at_))
      return false;
    doutput_ = behind_copies(graph_, doutput, dweights_at).first;
    if (dvalue_at_ && (!is_same(gemm(*dvalue_at_).b, *dvalue_at_, doutput_, dweights_at) ||
                       !note_result(*dvalue_at_, false, shape_[3], doutput.size(3))))
      return false;

    const auto is_dscores = [&](const Tensor& x) {
      const std::optional<Affine> affine = follow(*outflow, dsoftmax.outputs[0], x);
      return affine && std::abs(affine->scale / scores_.scale - 1) < 1e-12 && !affine->adds &&
             affine->dropout.empty() && affine->fill.value_or(0) == 0 &&
             std::ranges::is_permutation(affine->gates, scores_.gates, same_places);
    };
    const int64_t features = inputs_.query.size(3);
    const auto is_gradient = [&](size_t end) {
      if (!is_batched_gemm(end)) return false;
      if (is_dscores(gemm(end).a) && is_same(gemm(end).b, end, given_[1], score_at_))
        return !std::exchange(dquery_at_, end) && note_result(end, false, shape_[2], features);
      return is_dscores(gemm(end).b) &&
             is_same(transposed(gemm(end).a), end, given_[0], score_at_) &&
             !std::exchange(dkey_at_, end) && note_result(end, true, shape_[3], features);
    };
    const auto lasts = [&](const Tensor& x) {
      return !x.defined() || graph_.lasts(x, mix_at_, first_gradient_at_);
    };
    // A bias that is learned takes the scores' gradient, summed over the batch.
    const auto is_known = [&](size_t end) {
      const bool is_sum = scores_.adds && graph_.as<prim::Reduce>(end) != nullptr;
      inputs_.learns_mask |= is_sum;
      return is_sum ? dscores_.defined() : is_gradient(end);
    };
    if (dsoftmax.outputs[0].numel() == shape_.numel()) dscores_ = scores_in(dsoftmax.outputs[0]);
    return std::ranges::all_of(outflow->ends, is_known) &&
           std::ranges::all_of(
               std::array{inputs_.query, inputs_.key, inputs_.value, inputs_.noise.tensor}, lasts);
  }

  double filled_below() const { return scores_.fill.value_or(-kInfinite) / 2; }

  /// Each row is raised to a peak of 0, so that its log-sum keeps its digits. A row that is all
  /// -infinity so becomes NaN, as it does in a softmax. But where what is added has swamped a whole
  /// row, its visible keys get kSwamped, which leaves nothing of their scores either.
  Tensor make_mask() {
    Shape shape = broadcast_shapes("attention", offsets_->shape(), {1, 1, 1, shape_[3]});
    const Tensor offsets = temporary(shape, kFloat32),
                 mask = temporary(shape, scores_.adds ? kFloat32 : inputs_.query.dtype());
    peaks_ = temporary(shape.with(3, 1), kFloat32);
    swamped_keys_ = temporary(peaks_.shape(), kFloat32);
    static constexpr auto kLevelled = [](Expr offset, Expr peak, Expr swamping, Expr filled) {
      const Expr level = offset - peak;
      return where(peak <= swamping && peak > filled,
                   where(level > kWeightless, kSwamped, -kInfinite),
                   where(level <= maximum(swamping, filled), -kInfinite, level));
    };
    const auto is_swamped = [](Expr offset, Expr peak, Expr swamping, Expr filled) {
      return kLevelled(offset, peak, swamping, filled) == kSwamped;
    };
    const double swamping = scores_.adds ? scores_.swamping : -kInfinite;
    prim::RowPasses rows{{{prim::Reduction::kMax, value_of(offsets), shape, {peaks_}}},
                         {formula(kLevelled, offsets, peaks_, swamping, filled_below()), {mask}}};
    if (scores_.adds) {
      rows.reductions.push_back({prim::Reduction::kSum,
                                 formula(is_swamped, offsets, peaks_, swamping, filled_below()),
                                 shape,
                                 {swamped_keys_}});
    }
    graph_.insert_before(softmax_at_, prim::Map{*offsets_, {offsets}});
    graph_.insert_before(softmax_at_, std::move(rows));
    return views::expand(mask, shape_);
  }

  /// The log-sum of a swamped row is lost too, so the backward pass finds a weight of 1 for each of
  /// its keys. Dividing the row's gradient by their number makes up for that.
  void share_out_swamped_rows(prim::AttentionBackward& backward) {
    const Tensor doutput = like_query(backward.doutput),
                 log_sums = temporary(backward.log_sums.shape(), kFloat32);
    const auto share = [](Expr gradient, Expr keys) { return gradient * (1 / maximum(keys, 1)); };
    const auto exact = [](Expr log_sum, Expr keys) { return where(keys > 0, kSwamped, log_sum); };
    graph_.insert_before(first_gradient_at_,
                         prim::Map{formula(exact, backward.log_sums, swamped_keys_), {log_sums}});
    graph_.insert_before(first_gradient_at_,
                         prim::Map{formula(share, backward.doutput, swamped_keys_), {doutput}});
    backward.doutput = doutput;
    backward.log_sums = log_sums;
  }

  static constexpr double kInfinite = std::numeric_limits<double>::infinity();
  /// A power of two, so that a kernel which changes the base of its exponents does so exactly.
  /// It is positive, or the keys with which cuDNN pads a row would get infinite weights.
  static constexpr double kSwamped = 0x1p60;
  /// So far below its row's peak, a score has a weight of under 2e-7.
  static constexpr double kWeightless = -16;

  StepGraph& graph_;
  const std::map<size_t, IntoSoftmax>& by_softmax_;
  size_t softmax_at_, score_at_ = 0, mix_at_ = 0, first_gradient_at_ = 0;
  std::optional<size_t> dsoftmax_at_, dquery_at_, dkey_at_, dvalue_at_;
  prim::RowPasses softmax_;
  /// That of the scores.
  Shape shape_;
  FormulaJoiner joiner_{kFloat32};
  Affine scores_;
  std::optional<Formula> offsets_;
  Operands dropout_;
  /// The query, the key and the value, as the forward GEMMs read them.
  std::array<Tensor, 3> given_;
  prim::AttentionInputs inputs_;
  Tensor peaks_, doutput_, dscores_;
  /// For each row: how many keys it sees if it is swamped, or else 0.
  Tensor swamped_keys_;
  std::map<size_t, Tensor> results_;
};

}  // namespace

void recognize_attention(StepGraph& graph) {
  std::map<size_t, IntoSoftmax> by_softmax;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* gemm = graph.as<prim::Matmul>(position);
    const std::optional<Flow> flow =
        gemm != nullptr && gemm->out.dim() == 3 && is_half(gemm->a.dtype())
            ? Flow::from(graph, gemm->out)
            : std::nullopt;
    if (flow && flow->ends.size() == 1 && graph.as<prim::RowPasses>(*flow->ends.begin()) != nullptr)
      by_softmax.emplace(*flow->ends.begin(), IntoSoftmax{position, *flow});
  }
  // All are found before any is replaced, as the output of one may be an operand of the next.
  std::vector<SpeltAttention> found;
  for (const auto& [softmax, scores] : by_softmax) {
    if (!found.emplace_back(graph, by_softmax, softmax).find()) found.pop_back();
  }
  for (SpeltAttention& attention : found) attention.replace();
  graph.close_gaps();
  if (!found.empty()) remove_dead_code(graph);
}

}  // namespace mezzo::capturing
