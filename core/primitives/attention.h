#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

/// What both passes of softmax(query key' scale + mask) value read. No size is 0.
struct AttentionInputs {
  /// [batch, heads, length, features], of one dtype. Keys and values may have fewer heads, each
  /// of which serves a group of neighbouring query heads.
  Tensor query, key, value;
  /// Optional [batch, heads, queries, keys], usually by broadcasting: true where a key is visible,
  /// or numbers that are added to the scores.
  Tensor mask;
  /// Whether the mask needs a gradient. The attention is then not causal, and its scale not 0.
  bool learns_mask = false;
  /// Optional contiguous int32 [sequences + 1], for a batch of 1 and no mask. Sequence i runs from
  /// starts[i] up to starts[i + 1], for at most `longest` tokens, and attends to itself alone. The
  /// tokens from starts[sequences] on get zeros.
  Tensor starts;
  int64_t longest = 0;
  bool is_causal = false;
  double scale = 1;
  /// Below 1. A backend may choose which weights a draw of `noise` drops.
  double dropout_p = 0;
  Operand noise;

  bool is_packed() const { return starts.defined(); }
  int64_t sequences() const { return is_packed() ? starts.numel() - 1 : query.size(0); }
  int64_t heads() const { return query.size(1); }
  int64_t heads_in_group() const { return heads() / key.size(1); }
  int64_t queries() const { return is_packed() ? longest : query.size(2); }
  int64_t keys() const { return is_packed() ? longest : key.size(2); }

  void visit(Fields& fields) {
    fields.settings(learns_mask, longest, is_causal, scale, dropout_p, noise.scalar.bits());
    fields.read(query, key, value, mask, starts, noise.tensor);
  }
};

/// Attention that never stores its weights. A query that sees no key gives zeros.
struct Attention {
  static constexpr const char* kName = "attention";
  AttentionInputs inputs;
  /// Dense, with features of stride 1.
  Tensor output;
  /// Contiguous [sequences, heads, queries, 1], in the compute type: log(sum(exp(score))).
  Tensor log_sums;

  void visit(Fields& fields) {
    inputs.visit(fields);
    fields.write(output, log_sums);
  }
};

struct AttentionBackward {
  static constexpr const char* kName = "attention_backward";
  AttentionInputs inputs;
  Tensor output, log_sums, doutput;
  /// Each dense, or together so, with features of stride 1.
  Tensor dquery, dkey, dvalue;
  /// With `learns_mask`: the gradient of query key', which is the mask's times the scale. It is
  /// contiguous, of `products_shape` and the query's dtype. Its spare columns may hold anything.
  Tensor dproducts;

  Shape products_shape() const {
    constexpr int64_t kMultiple = 16;
    return {inputs.sequences(), inputs.heads(), inputs.queries(),
            round_up(inputs.keys(), kMultiple)};
  }

  void visit(Fields& fields) {
    inputs.visit(fields);
    fields.read(output, log_sums, doutput);
    fields.write(dquery, dkey, dvalue, dproducts);
  }
};

/// The service of a backend that runs these primitives: only on the inputs that it accepts.
struct AttentionSupport {
  virtual ~AttentionSupport() = default;
  virtual bool accepts(const AttentionInputs& inputs) = 0;
};

using AttentionFamily = Family<Attention, AttentionBackward>;

}  // namespace mezzo::prim
