#pragma once

#include "mezzo/core/fields.h"

/// A linear layer with a cross-entropy, whose logits are worked out where they are needed. They are
/// never stored, and so never rounded.
namespace mezzo::prim {

struct LinearLossInputs {
  /// Wider layers have more sums under way than a GPU has registers for.
  static constexpr int64_t kMostWidth = 256;

  /// [rows, width] and [at least `classes`, width], in one 16-bit dtype. Neither is empty.
  Tensor input, weight;
  /// Optional, contiguous, one entry for each row of the weight, in its dtype.
  Tensor bias;
  /// Further rows of the weight are padding.
  int64_t classes = 0;
  /// Contiguous int64 [rows].
  Tensor targets;
  int64_t ignore_index = 0;
  /// What to blame for a bad target, as a string literal.
  const char* op = "cross_entropy";

  /// Of one GEMM.
  int64_t multiplications() const { return input.numel() * classes; }
  void visit(Fields& fields) {
    fields.blame(op);
    fields.settings(classes, ignore_index);
    fields.read(input, weight, bias, targets);
  }
};

/// The outputs are contiguous float32. An ignored row has a loss and slopes of 0.
struct LinearLoss {
  static constexpr const char* kName = "linear_loss";
  LinearLossInputs inputs;
  /// [rows]. The second is log(sum(exp(logit))).
  Tensor losses, log_totals;
  /// [rows, width]: the gradient of each row's loss for that row of the input.
  Tensor slopes;

  int64_t multiplications() const { return 2 * inputs.multiplications(); }
  void visit(Fields& fields) {
    inputs.visit(fields);
    fields.write(losses, log_totals, slopes);
  }
};

/// The gradients of the layer's parameters. Those of padding are 0.
struct LinearLossBackward {
  static constexpr const char* kName = "linear_loss_backward";
  LinearLossInputs inputs;
  /// Contiguous float32 [rows]. The second is the gradient of each loss, or 0 if it is ignored.
  Tensor log_totals, dlosses;
  /// The second is optional, and is [1, rows of the weight].
  Tensor dweight, dbias;

  int64_t multiplications() const { return 2 * inputs.multiplications(); }
  void visit(Fields& fields) {
    inputs.visit(fields);
    fields.read(log_totals, dlosses);
    fields.write(dweight, dbias);
  }
};

using LinearLossFamily = Family<LinearLoss, LinearLossBackward>;

}  // namespace mezzo::prim
