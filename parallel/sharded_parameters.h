#pragma once

#include "mezzo/parallel/shard_traffic.h"

namespace mezzo::parallel {

struct ShardOptions {
  /// In which all floating-point weights are gathered. By default their own.
  std::optional<DType> param_dtype;
  /// In which gradients are averaged. By default float32, or float64 for weights in that.
  std::optional<DType> reduce_dtype;
  /// Whether the weights are freed after the forward pass, and gathered again for the backward one.
  /// By default they are, except in the outermost module, whose backward pass comes at once.
  std::optional<bool> reshard_after_forward;
};

/// The parameters of one layer, of which each rank keeps only some rows. They are whole only while
/// the layer runs. Each layer remembers the one that ran after it, and gathers that one meanwhile.
class ShardedParameters : public std::enable_shared_from_this<ShardedParameters> {
 public:
  /// Calls `body` with `wholes` in the places of the parameters.
  using Substitute = std::function<void(const Tensors& wholes, const std::function<void()>& body)>;

  /// Makes shards of those `parameters` that are whole, from the values of rank 0, and on the
  /// group's GPU if it has one. They stay the same tensors. `name` appears in messages.
  ShardedParameters(std::string name, Tensors parameters, std::shared_ptr<ProcessGroup> group,
                    ShardOptions options = {});

  /// Says that a parameter is only ever a linear layer's weight. Under autocast it then travels in
  /// the 16-bit type that it would be cast to.
  void set_linear_weight(size_t index, bool is_one) { is_linear_weight_.at(index) = is_one; }

  /// Runs the layer. Its backward pass leaves each rank's rows of the average in each `.grad`.
  void run(const Substitute& substitute, const std::function<void()>& forward);
  /// The whole parameters, on the tape, for as long as the caller keeps them.
  Tensors gather();

 private:
  class Call;
  struct Pass;

  std::vector<DType> dtypes_now() const;
  Gathering begin_gathering(const Tensors& shards, const std::vector<DType>& dtypes) const;
  /// Makes `wholes` lead to the shards. `call` may be null.
  void put_on_tape(const Tensors& wholes, const std::shared_ptr<Call>& call);
  Tensors gather_in(Pass& pass, bool is_outermost);

  std::string name_;
  Tensors shards_;
  std::vector<Shape> shapes_;
  std::vector<bool> is_linear_weight_;
  std::shared_ptr<ProcessGroup> group_;
  ShardOptions options_;
  /// The layer that began next, when this one last ran inside another, and as the outermost.
  std::weak_ptr<ShardedParameters> next_, first_inside_;
};

/// The dtype in which a linear layer would now take `weight`.
DType linear_dtype_for(const Tensor& weight);

/// The whole of a tensor that is divided as `parameter` is, on the CPU. Every rank must call it.
Tensor whole_of(const Tensor& part, const Tensor& parameter);

}  // namespace mezzo::parallel
