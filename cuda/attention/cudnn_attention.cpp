#include "mezzo/cuda/attention/cudnn_attention.h"

#include <limits>
#include <map>

#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/cudnn/graph.h"
#include "mezzo/lowering/distinct_rows.h"

// cuDNN recognises attention by the pattern of its operations, so none of them can be rearranged.
namespace mezzo::cuda::cudnn {
namespace {

using Value = Graph::Value;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor as_batch(const Tensor& x) { return views::reshape(x, {x.numel(), 1, 1, 1}); }

/// A mask as numbers to add, with aligned rows. cuDNN broadcasts the other dimensions.
Tensor bias_of(const Tensor& mask, DType dtype) {
  const Tensor source = views::distinct_rows(mask);
  const Shape& distinct = source.shape();
  const bool is_wider = mask.dtype() != kBool && mask.dtype() != dtype;
  const Tensor bias = views::corner(
      empty(distinct.with(3, round_up(distinct[3], 8)), is_wider ? kFloat32 : dtype, mask.device()),
      distinct);
  store(bias,
        mask.dtype() == kBool
            ? formula([](Expr seen, Expr zero) { return where(seen, zero, kHidden); }, source, 0.0)
            : value_of(source));
  return views::expand(bias, distinct.with(2, mask.size(2)));
}

/// What the graphs of the two passes share.
class AttentionGraph : public Graph {
 public:
  explicit AttentionGraph(const prim::AttentionInputs& inputs) : inputs_(inputs) {
    if (!inputs.is_packed()) return;
    const int64_t count = inputs.sequences();
    const auto length = [](Expr start, Expr next, Expr total, Expr longest) {
      return maximum(minimum(minimum(next, total) - maximum(start, 0), longest), 0);
    };
    lengths = memory(as_batch(
        evaluate(formula(length, views::slice(inputs.starts, 0, 0, count),
                         views::slice(inputs.starts, 0, 1, count), tokens(), inputs.longest),
                 kInt32)));
  }

  Value read(const Tensor& x) { return memory(by_sequence(x), offsets_of(x)); }
  Value read_transposed(const Tensor& x) {
    return memory(views::transposed(by_sequence(x)), offsets_of(x));
  }
  /// `result` must be newer than the offsets of `x`.
  void write(Value result, const Tensor& x) { store(result, by_sequence(x), offsets_of(x)); }
  /// Likewise a key's or a value's gradient, which is first made for each of the query's heads.
  void write_summed(Value result, const Tensor& x) {
    if (inputs_.heads_in_group() == 1) return write(result, x);
    round(result, x.dtype());
    write(reduce_rows(CUDNN_REDUCE_TENSOR_ADD, result), x);
  }
  /// Prepares for writing `x`, of which cuDNN leaves the tokens outside all sequences alone.
  void will_write(const Tensor& x) {
    if (!inputs_.is_packed()) return;
    fill(x, 0);
    offsets_of(x);
  }

  Value times(Value a, Value b) { return apply(CUDNN_POINTWISE_MUL, {a, b}); }
  Value minus(Value a, Value b) { return apply(CUDNN_POINTWISE_SUB, {a, b}); }

  Value scores(Value query, Value keys, Value scale) {
    Value x = times(gemm(query, keys, {.rows = lengths, .columns = lengths}), scale);
    if (inputs_.mask.defined())
      x = apply(CUDNN_POINTWISE_ADD, {x, memory(bias_of(inputs_.mask, inputs_.query.dtype()))});
    if (!inputs_.is_packed()) return x;
    const Value row = coordinate(x, 2), column = coordinate(x, 3);
    return hidden_unless(
        apply(CUDNN_POINTWISE_LOGICAL_AND, {apply(CUDNN_POINTWISE_CMP_LT, {row, lengths}),
                                            apply(CUDNN_POINTWISE_CMP_LT, {column, lengths})}),
        x);
  }

  Value causal(Value x) {
    if (!inputs_.is_causal) return x;
    return hidden_unless(apply(CUDNN_POINTWISE_CMP_GE, {coordinate(x, 2), coordinate(x, 3)}), x);
  }

  /// Ones for the weights that dropout keeps. cuDNN counts through its noise in its own way, so
  /// each draw gets a seed of its own.
  Value kept() {
    const Operand& noise = inputs_.noise;
    const Tensor state = empty({2, kAlignment / 8}, kInt64, noise.tensor.device());
    const auto each = [](Expr seed, Expr base, Expr draw, Expr row) {
      return where(row == 0, seed ^ ((base + draw + 1) * 0x1p32), 0);
    };
    mezzo::store(state,
                 formula(each, views::select(noise.tensor, 0, 0), views::select(noise.tensor, 0, 1),
                         noise.scalar, Operand::coordinate(0)));
    const auto word = [&](int64_t row) {
      return memory(as_batch(views::select(views::select(state, 0, row), 0, 0)));
    };
    const Value seed = word(0), offset = word(1);
    return bernoulli({inputs_.sequences(), inputs_.heads(), inputs_.queries(), inputs_.keys()},
                     1 - inputs_.dropout_p, seed, offset);
  }

  Value lengths;

 private:
  int64_t tokens() const { return inputs_.query.size(2); }

  Value hidden_unless(Value visible, Value x) {
    return apply(CUDNN_POINTWISE_BINARY_SELECT, {x, number(kHidden), visible});
  }

  /// Packed sequences in the shape that they would have if padded, which bucket sizes do not
  /// change. Only cuDNN, which adds the offsets, may read the result.
  Tensor by_sequence(const Tensor& x) const {
    if (!inputs_.is_packed()) return x;
    return x.alias({{inputs_.sequences(), x.size(1), inputs_.longest, x.size(3)},
                    x.strides().with(0, inputs_.longest * x.stride(2)),
                    x.layout().offset});
  }

  Value offsets_of(const Tensor& x) {
    if (!inputs_.is_packed()) return {};
    Value& offsets = offsets_[x.stride(2)];
    if (offsets.id == 0) {
      const auto offset = [](Expr start, Expr total, Expr stride) {
        return minimum(maximum(start, 0), total) * stride;
      };
      offsets = memory(
          as_batch(evaluate(formula(offset, inputs_.starts, tokens(), x.stride(2)), kInt64)));
    }
    return offsets;
  }

  const prim::AttentionInputs& inputs_;
  /// By the distance between tokens.
  std::map<int64_t, Value> offsets_;
};

AttentionGraph graph_of(const prim::Attention& forward) {
  const prim::AttentionInputs& inputs = forward.inputs;
  AttentionGraph g(inputs);
  g.will_write(forward.output);
  const Value query = g.read(inputs.query), keys = g.read_transposed(inputs.key),
              value = g.read(inputs.value);
  const Value scores = g.causal(g.scores(query, keys, g.number(inputs.scale)));

  const Value peak = g.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
  const Value powers = g.apply(CUDNN_POINTWISE_EXP, {g.minus(scores, peak)});
  const Value sum = g.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, powers);
  g.store(g.apply(CUDNN_POINTWISE_ADD, {peak, g.apply(CUDNN_POINTWISE_LOG, {sum})}),
          forward.log_sums);
  Value weights = g.apply(CUDNN_POINTWISE_DIV, {powers, sum});
  if (inputs.dropout_p > 0) {
    weights = g.times(weights, g.kept());
    weights = g.times(weights, g.number(1 / (1 - inputs.dropout_p)));
  }
  g.round(weights, inputs.query.dtype());
  g.write(g.gemm(weights, value, {.rows = g.lengths, .k = g.lengths}), forward.output);
  return g;
}

AttentionGraph graph_of(const prim::AttentionBackward& backward) {
  const prim::AttentionInputs& inputs = backward.inputs;
  const DType dtype = inputs.query.dtype();
  const bool drops = inputs.dropout_p > 0;
  AttentionGraph g(inputs);
  for (const Tensor& gradient : {backward.dquery, backward.dkey, backward.dvalue})
    g.will_write(gradient);
  const Value query = g.read(inputs.query), keys = g.read_transposed(inputs.key),
              values = g.read_transposed(inputs.value), output = g.read(backward.output),
              doutput = g.read(backward.doutput), scale = g.number(inputs.scale);
  const Value kept = drops ? g.kept() : Value(),
              boost = drops ? g.number(1 / (1 - inputs.dropout_p)) : Value();
  const auto times_if_dropping = [&](Value x, Value factor) {
    return drops ? g.times(x, factor) : x;
  };
  const Graph::Extents mixing{.rows = g.lengths, .k = g.lengths};

  Value overlap = g.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, g.times(doutput, output));
  overlap = g.times(overlap, g.number(1 - inputs.dropout_p));
  g.store(overlap, empty_like(backward.log_sums));

  const Value scores = g.scores(query, keys, scale);
  const Value weights =
      g.apply(CUDNN_POINTWISE_EXP, {g.causal(g.minus(scores, g.memory(backward.log_sums)))});
  const Value dropped = times_if_dropping(times_if_dropping(weights, kept), boost);
  g.write_summed(g.gemm(g.transposed(dropped, dtype), doutput, mixing), backward.dvalue);

  const Value dweights =
      times_if_dropping(g.gemm(doutput, values, {.rows = g.lengths, .columns = g.lengths}), kept);
  const Value dscores =
      g.times(times_if_dropping(g.times(g.minus(dweights, overlap), weights), boost), scale);
  g.write_summed(g.gemm(g.transposed(dscores, dtype), query, mixing), backward.dkey);

  Value dquery = g.gemm(dscores, g.transposed(keys, kFloat32), mixing);
  if (!are_deterministic_algorithms_enabled()) {
    // Sums that blocks add to atomically. Without them, cuDNN stores all of `dscores`.
    g.store(dquery,
            empty({inputs.sequences(), inputs.heads(), inputs.queries(), inputs.query.size(3)},
                  kFloat32, inputs.query.device()));
    dquery = g.apply(CUDNN_POINTWISE_IDENTITY, {dquery});
  }
  g.write(dquery, backward.dquery);
  return g;
}

}  // namespace

bool suits(const Gpu& gpu, const prim::AttentionInputs& inputs) {
  // Earlier releases need workarounds for lengths that are no multiple of 128.
  constexpr size_t kLeastVersion = 91600;
  // The first that has the kernels for Blackwell, and those for packed sequences on Ampere.
  constexpr size_t kLeastVersionForAll = 91900;
  constexpr int64_t kMostInGrid = 65535;
  const int64_t most_features = gpu.architecture() == 90 ? 256 : 128;
  const int64_t features = inputs.query.size(3);
  const bool is_older =
      gpu.architecture() == 90 || (gpu.architecture() < 90 && !inputs.is_packed());
  return cudnnGetVersion() >= (is_older ? kLeastVersion : kLeastVersionForAll) &&
         is_half(inputs.query.dtype()) && features % 8 == 0 && features <= most_features &&
         inputs.value.size(3) == features &&
         std::max(inputs.sequences(), inputs.heads()) <= kMostInGrid &&
         std::min(inputs.queries(), inputs.keys()) > 1;
}

void plan(Gpu& gpu, const prim::Attention& forward) { graph_of(forward).plan(gpu); }
void plan(Gpu& gpu, const prim::AttentionBackward& backward) { graph_of(backward).plan(gpu); }

void run(Gpu& gpu, const prim::Attention& forward) { graph_of(forward).run(gpu); }
void run(Gpu& gpu, const prim::AttentionBackward& backward) { graph_of(backward).run(gpu); }

}  // namespace mezzo::cuda::cudnn
