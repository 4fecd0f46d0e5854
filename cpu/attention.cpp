#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"

namespace mezzo::cpu {
namespace {

using prim::AttentionInputs;
using prim::Reduction;
using views::transposed;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The dtypes that a GPU fuses, so that both backends take the same road.
struct Support : prim::AttentionSupport {
  bool accepts(const AttentionInputs& inputs) override { return is_half(inputs.query.dtype()); }
};

const Offer<prim::AttentionSupport> kOffer(DeviceType::kCPU,
                                           [](Device) -> std::shared_ptr<prim::AttentionSupport> {
                                             return std::make_shared<Support>();
                                           });

/// What dropout multiplies each weight by. A row starts on a new group of four random words.
Tensor dropout_factors(const AttentionInputs& inputs) {
  const Shape shape{inputs.sequences(), inputs.heads(), inputs.queries(),
                    round_up(inputs.keys(), 4)};
  const double p = inputs.dropout_p;
  if (p == 0) return views::expand(filled({}, 1, kFloat32, kCPU), shape);
  Tensor factors = empty(shape);
  store(factors, formula([](Expr u, Expr rate, Expr boost) { return where(u >= rate, boost, 0); },
                         inputs.noise, p, 1 / (1 - p)));
  return factors;
}

/// One entry of the batch, or one packed sequence.
class Sequence {
 public:
  Sequence(const AttentionInputs& inputs, int64_t index) : inputs_(inputs), index_(index) {
    if (!inputs.is_packed()) return;
    const int64_t tokens = inputs.query.size(2);
    const int32_t* bounds = inputs.starts.data<int32_t>() + index;
    start_ = std::clamp<int64_t>(bounds[0], 0, tokens);
    length_ = std::clamp<int64_t>(bounds[1] - start_, 0, std::min(tokens - start_, inputs.longest));
  }

  bool is_empty() const { return inputs_.is_packed() && length_ == 0; }

  /// Its [heads, tokens, features].
  Tensor rows(const Tensor& x) const {
    if (!inputs_.is_packed()) return views::select(x, 0, index_);
    return views::slice(views::select(x, 0, 0), 1, start_, length_);
  }
  /// Its keys or values, with a head for each of the query's.
  Tensor repeated(const Tensor& x) const {
    const Tensor own = rows(x), apart = views::unsqueeze(own, 1);
    return views::reshape(views::expand(apart, apart.shape().with(1, inputs_.heads_in_group())),
                          own.shape().with(0, inputs_.heads()));
  }
  /// Stores the gradient of that, summed over each group of heads.
  void store_summed(const Tensor& x, const Tensor& gradient) const {
    const Tensor apart = views::unsqueeze(rows(x), 1);
    const Tensor groups = views::reshape(gradient, apart.shape().with(1, inputs_.heads_in_group()));
    copy(apart, sum_to(apart.shape(), value_of(groups), kFloat32));
  }
  /// Its part of [sequences, heads, queries, keys or 1].
  Tensor table(const Tensor& x) const {
    const int64_t columns = std::min(x.size(3), rows(inputs_.key).size(1));
    return views::corner(views::select(x, 0, index_), rows(inputs_.query).shape().with(2, columns));
  }

  Tensor scores() const {
    const Tensor& mask = inputs_.mask;
    const Operand given = mask.defined() ? Operand(table(mask)) : Operand(0);
    const bool boolean = mask.defined() && mask.dtype() == kBool;
    const auto score = [](Expr product, Expr scale, Expr added, Expr seen, Expr key, Expr query) {
      return where(seen && key <= query, product * scale + added, -kInfinity);
    };
    return evaluate(
        formula(score, multiply(rows(inputs_.query), transposed(repeated(inputs_.key)), kFloat32),
                inputs_.scale, boolean ? Operand(0) : given, boolean ? given : Operand(1),
                inputs_.is_causal ? Operand::coordinate(2) : Operand(0), Operand::coordinate(1)),
        kFloat32);
  }

 private:
  const AttentionInputs& inputs_;
  int64_t index_, start_ = 0, length_ = 0;
};

}  // namespace

void run(const prim::Attention& forward) {
  const AttentionInputs& inputs = forward.inputs;
  const Tensor factors = dropout_factors(inputs);
  if (inputs.is_packed()) fill(forward.output, 0);
  for (int64_t i = 0; i < inputs.sequences(); ++i) {
    const Sequence s(inputs, i);
    if (s.is_empty()) continue;
    const Tensor scores = s.scores(), log_sums = s.table(forward.log_sums);
    const Tensor peaks = reduce_to(log_sums.shape(), Reduction::kMax, value_of(scores), kFloat32);
    const Tensor sums = reduce_to(
        log_sums.shape(), Reduction::kSum,
        formula([](Expr x, Expr peak) { return exp(x - peak); }, scores, peaks), kFloat32);
    const auto log_sum = [](Expr peak, Expr sum) {
      return where(peak == -kInfinity, kInfinity, peak + log(sum));
    };
    store(log_sums, formula(log_sum, peaks, sums));
    const auto dropped = [](Expr x, Expr peak, Expr sum, Expr factor) {
      return where(peak == -kInfinity, 0, exp(x - peak) / sum * factor);
    };
    const Tensor weights =
        evaluate(formula(dropped, scores, peaks, sums, s.table(factors)), inputs.value.dtype());
    copy(s.rows(forward.output), multiply(weights, s.repeated(inputs.value), kFloat32));
  }
}

void run(const prim::AttentionBackward& backward) {
  const AttentionInputs& inputs = backward.inputs;
  const DType dtype = inputs.query.dtype();
  const Tensor all_factors = dropout_factors(inputs);
  if (inputs.is_packed()) {
    for (const Tensor& x : {backward.dquery, backward.dkey, backward.dvalue}) fill(x, 0);
  }
  for (int64_t i = 0; i < inputs.sequences(); ++i) {
    const Sequence s(inputs, i);
    if (s.is_empty()) continue;
    const Tensor doutput = s.rows(backward.doutput), log_sums = s.table(backward.log_sums);
    const Tensor overlap = reduce_to(
        log_sums.shape(), Reduction::kSum,
        formula([](Expr a, Expr b) { return a * b; }, doutput, s.rows(backward.output)), kFloat32);
    const auto both = [](Expr score, Expr log_sum, Expr factor, Expr grad, Expr shared,
                         Expr scale) {
      const Expr weight = exp(score - log_sum);
      return std::array{weight * factor, weight * scale * (grad * factor - shared)};
    };
    const Tensor scores = s.scores(), dropped = empty_like(scores, dtype),
                 dscores = empty_like(scores, dtype);
    store({dropped, dscores},
          formula(both, scores, log_sums, s.table(all_factors),
                  multiply(doutput, transposed(s.repeated(inputs.value)), kFloat32), overlap,
                  inputs.scale));
    if (inputs.learns_mask) copy(s.table(backward.dproducts), dscores);
    s.store_summed(backward.dvalue, multiply(transposed(dropped), doutput, kFloat32));
    s.store_summed(backward.dkey, multiply(transposed(dscores), s.rows(inputs.query), kFloat32));
    copy(s.rows(backward.dquery), multiply(dscores, s.repeated(inputs.key), kFloat32));
  }
}

}  // namespace mezzo::cpu
