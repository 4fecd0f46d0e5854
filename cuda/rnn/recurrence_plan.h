#pragma once

#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/cuda/runtime/graph.h"

namespace mezzo::cuda {

/// cuDNN's description of a recurrent stack. Widths are padded to what tensor cores want; a padded
/// unit has zero weights and a zero state, so it stays zero and changes nothing.
struct RecurrencePlan {
  using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
  using SequenceDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

  /// Cached. The reference holds until the next call.
  static const RecurrencePlan& of(Gpu& gpu, const prim::RecurrentStack& stack);
  RecurrencePlan(Gpu& gpu, const prim::RecurrentStack& stack);

  /// The place of Recurrence::weights[index] in cuDNN's flat weights, as [gates, units] for a bias
  /// and [gates, units, inputs] for a matrix, without the padding.
  Tensor weight_view(const Tensor& flat, size_t index) const;

  prim::RecurrentStack stack;
  /// Padded.
  Shape input_shape, output_shape, state_shape;
  size_t weight_bytes = 0, workspace_bytes = 0, reserve_bytes = 0;
  /// In elements.
  std::vector<int64_t> weight_offsets;

  Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> no_dropout;
  Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> network;
  SequenceDescriptor input, output;
  TensorDescriptor state;
  mutable RecurringCalls forward_calls, backward_calls;
};

}  // namespace mezzo::cuda
