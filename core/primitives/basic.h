#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// Stores each result of a formula in an output. The outputs have one shape, to which operands are
/// broadcast. An output may be an operand too, but must not overlap one in any other way.
struct Map {
  static constexpr const char* kName = "map";
  Formula formula;
  Tensors outputs;

  void visit(Fields& fields) {
    fields.read(formula);
    fields.write(outputs);
  }
};

/// Many independent maps in few launches: the optimizer's update, unscaling, clipping.
struct MapEach {
  static constexpr const char* kName = "map_each";
  std::vector<Map> maps;
  /// Optional float32 flag: while it is not zero, nothing is stored.
  Tensor unless;
  /// Optional scalar. With it, each formula has one result more than it has outputs, and the sum
  /// of that result over all elements of all maps is stored here.
  Tensor total;
  /// Optional flag that takes the place of `unless` for the first output of each map.
  Tensor first_unless;

  const Tensor& first_flag() const { return first_unless.defined() ? first_unless : unless; }

  void visit(Fields& fields) {
    fields.read(unless);
    fields.read(first_unless);
    for (Map& map : maps) {
      fields.read(map.formula);
      fields.update(map.outputs);
    }
    fields.write(total);
  }
};

enum class Reduction : uint8_t { kSum, kProduct, kMax, kMin, kArgMax, kArgMin };

/// Reduces each result of a formula, evaluated over `shape`, along the dimensions in which the
/// outputs have size 1. kArgMax and kArgMin take one result and one dimension, and have two
/// outputs: the value, and the first position at which it occurs.
struct Reduce {
  static constexpr const char* kName = "reduce";
  Reduction reduction = Reduction::kSum;
  Formula formula;
  Shape shape;
  Tensors outputs;
  /// Multiplies a floating-point sum before it is rounded to the output's dtype.
  double scale = 1;

  bool finds_position() const { return reduction >= Reduction::kArgMax; }
  void visit(Fields& fields) {
    fields.settings(reduction, shape, scale);
    fields.read(formula);
    fields.write(outputs);
  }
};

/// out = a b + bias, for floating-point matrices or equal batches of them. `a` and `b` have one
/// dtype; `out` has it too, or is float32 for 16-bit inputs, and has rows of stride 1.
struct Matmul {
  static constexpr const char* kName = "matmul";
  Tensor a, b, out;
  /// Optional, contiguous, one entry for each column, in the dtype of `out`.
  Tensor bias;
  /// Adds to what `out` holds.
  bool accumulate = false;
  bool allow_tf32 = false;

  void visit(Fields& fields) {
    fields.settings(accumulate, allow_tf32);
    fields.read(a, b, bias);
    accumulate ? fields.update(out) : fields.write(out);
  }
};

/// The message of the IndexError that a bad lookup raises, on any backend.
std::string index_error_message(const char* op, int64_t index, int64_t size);

/// Positions along one dimension. One that is out of range is never followed, and raises an
/// IndexError: at once on the CPU, at the next synchronisation on a GPU.
struct Lookup {
  /// The op to blame, as a string literal.
  const char* op = "";
  int dim = 0;
  /// int32 or int64.
  Tensor index;
  bool allow_negative = false;

  void visit(Fields& fields) {
    fields.blame(op);
    fields.settings(dim, allow_negative);
    fields.read(index);
  }
};

/// out[i, j] = source[index[i, j], j] for dimension 0, and likewise for others. All three tensors
/// have one rank, `index` has the shape of `out`, and `source` has its dtype.
struct Gather {
  static constexpr const char* kName = "gather";
  Tensor source;
  Lookup lookup;
  Tensor out;

  void visit(Fields& fields) {
    fields.read(source);
    lookup.visit(fields);
    fields.write(out);
  }
};

/// target[index[i, j], j] = source[i, j], the inverse of Gather. Accumulating needs a target of at
/// least 16 bits. Sums are taken in its dtype, or for 16 bits in float32. A GPU may round the sum
/// with the first term, and otherwise only the total is rounded.
struct Scatter {
  static constexpr const char* kName = "scatter";
  Tensor target;
  Lookup lookup;
  Tensor source;
  bool accumulate = false;

  void visit(Fields& fields) {
    fields.settings(accumulate);
    fields.read(source);
    lookup.visit(fields);
    fields.update(target);
  }
};

/// One pass over logits [rows, classes], whose rows have stride 1. The outputs are contiguous
/// [rows], in the compute type. An ignored row is not read, and its outputs are 0.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  Tensor logits;
  /// Contiguous int64 [rows].
  Tensor targets;
  int64_t ignore_index = 0;
  Tensor losses;
  /// The largest logit, and log(sum(exp(logit - peak))): apart, so that no digits are lost.
  Tensor peaks, log_sums;
  /// Optional, for label smoothing: the sum of the losses that each class would have as the target,
  /// times `weights` if there are any. Those are contiguous [classes], in the compute type.
  Tensor spreads, weights;
  /// What to blame for a bad target, as a string literal.
  const char* op = kName;

  /// Whether a row is too little work for a block of threads, as in segmentation.
  bool has_many_short_rows() const { return logits.size(1) <= 256 && logits.size(0) >= 4096; }

  /// A logit's gradient, where `dloss` is that of its row's loss.
  static constexpr auto kGradient = [](Expr logit, Expr peak, Expr log_sum, Expr column,
                                       Expr target, Expr ignored, Expr dloss) {
    return where(target == ignored, 0, (exp(logit - peak - log_sum) - (column == target)) * dloss);
  };

  void visit(Fields& fields) {
    fields.blame(op);
    fields.settings(ignore_index);
    fields.read(logits, targets, weights);
    fields.write(losses, peaks, log_sums, spreads);
  }
};

/// Copies bytes between dense tensors of equal strides and dtype on two devices. A copy to the
/// host waits for the device.
struct Transfer {
  static constexpr const char* kName = "transfer";
  Tensor source, target;

  void visit(Fields& fields) {
    fields.read(source);
    fields.write(target);
  }
};

/// Raises an Error unless a one-element boolean is true, at the moment that Lookup would.
struct Assert {
  static constexpr const char* kName = "assert";
  Tensor condition;
  /// A string literal.
  const char* message = "";

  void visit(Fields& fields) {
    fields.blame(message);
    fields.read(condition);
  }
};

using BasicFamily =
    Family<Map, MapEach, Reduce, Matmul, Gather, Scatter, CrossEntropy, Transfer, Assert>;

}  // namespace mezzo::prim
