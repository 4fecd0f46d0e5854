#include "mezzo/cuda/rnn/recurrence_plan.h"

#include <limits>
#include <map>

#include "mezzo/cuda/cudnn/handle.h"

namespace mezzo::cuda {
namespace {

using prim::RecurrentStack;

constexpr const char* kPlanning = "plan a recurrent layer";
constexpr int64_t kWidthMultiple = 8;

int narrow(int64_t size) {
  MEZZO_CHECK(size <= std::numeric_limits<int>::max(), "a recurrent layer's size of ", size,
              " is more than cuDNN takes");
  return static_cast<int>(size);
}

/// In the order of prim::Cell.
constexpr std::array kCellModes = {CUDNN_LSTM, CUDNN_GRU, CUDNN_RNN_TANH, CUDNN_RNN_RELU};

cudnnMathType_t math_type(const RecurrentStack& stack) {
  if (is_half(stack.dtype)) return CUDNN_TENSOR_OP_MATH;
  return stack.dtype == kFloat32 && !stack.allow_tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

RecurrencePlan::SequenceDescriptor describe_sequence(const Shape& shape, DType dtype) {
  auto descriptor = RecurrencePlan::SequenceDescriptor::make(cudnnCreateRNNDataDescriptor);
  const std::vector<int> lengths(shape[1], narrow(shape[0]));
  check(cudnnSetRNNDataDescriptor(descriptor.get(), cudnn_type(dtype),
                                  CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, narrow(shape[0]),
                                  narrow(shape[1]), narrow(shape[2]), lengths.data(), nullptr),
        kPlanning);
  return descriptor;
}

/// Gates follow each other in PyTorch's order, so the first gate's address places a whole tensor.
std::vector<int64_t> find_weight_offsets(cudnnHandle_t handle, const RecurrencePlan& plan) {
  const auto matrix = RecurrencePlan::TensorDescriptor::make(cudnnCreateTensorDescriptor);
  const auto bias = RecurrencePlan::TensorDescriptor::make(cudnnCreateTensorDescriptor);
  // cuDNN only adds offsets to this address.
  constexpr intptr_t kBase = BlockPool::kAlignment;
  std::vector<int64_t> offsets(plan.stack.layers * RecurrentStack::kWeightsPerLayer);
  for (int layer = 0; layer < plan.stack.layers; ++layer) {
    for (int recurrent = 0; recurrent < 2; ++recurrent) {
      std::array<void*, 2> addresses{};
      check(cudnnGetRNNWeightParams(handle, plan.network.get(), layer, plan.weight_bytes,
                                    reinterpret_cast<void*>(kBase),
                                    recurrent * narrow(plan.stack.gates()), matrix.get(),
                                    addresses.data(), bias.get(), &addresses[1]),
            kPlanning);
      for (int64_t is_bias = 0; is_bias < 2; ++is_bias) {
        offsets[layer * RecurrentStack::kWeightsPerLayer + 2 * is_bias + recurrent] =
            (reinterpret_cast<intptr_t>(addresses[is_bias]) - kBase) / size_of(plan.stack.dtype);
      }
    }
  }
  return offsets;
}

}  // namespace

const RecurrencePlan& RecurrencePlan::of(Gpu& gpu, const RecurrentStack& stack) {
  constexpr size_t kMostPlans = 512;
  auto& plans = gpu.state<std::map<RecurrentStack, RecurrencePlan>>();
  if (plans.size() > kMostPlans) plans.clear();
  return plans.try_emplace(stack, gpu, stack).first->second;
}

RecurrencePlan::RecurrencePlan(Gpu& gpu, const RecurrentStack& stack)
    : stack(stack),
      input_shape{stack.steps, stack.batch, round_up(stack.input_size, kWidthMultiple)},
      output_shape(input_shape.with(2, round_up(stack.hidden_size, kWidthMultiple))),
      state_shape(output_shape.with(0, stack.layers)),
      no_dropout(decltype(no_dropout)::make(cudnnCreateDropoutDescriptor)),
      network(decltype(network)::make(cudnnCreateRNNDescriptor)),
      input(describe_sequence(input_shape, stack.dtype)),
      output(describe_sequence(output_shape, stack.dtype)),
      state(TensorDescriptor::make(cudnnCreateTensorDescriptor)) {
  cudnnHandle_t handle = cudnn_handle(gpu);
  const int width = narrow(output_shape[2]), batch = narrow(stack.batch);
  check(cudnnSetDropoutDescriptor(no_dropout.get(), handle, 0, nullptr, 0, 0), kPlanning);
  check(
      cudnnSetRNNDescriptor_v8(
          network.get(), CUDNN_RNN_ALGO_STANDARD, kCellModes[static_cast<size_t>(stack.cell)],
          CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, cudnn_type(stack.dtype),
          cudnn_type(compute_type(stack.dtype)), math_type(stack), narrow(input_shape[2]), width,
          /*projSize=*/width, narrow(stack.layers), no_dropout.get(), CUDNN_RNN_PADDED_IO_DISABLED),
      kPlanning);
  const std::array sizes = {narrow(stack.layers), batch, width};
  const std::array strides = {narrow(int64_t{batch} * width), width, 1};
  check(cudnnSetTensorNdDescriptor(state.get(), cudnn_type(stack.dtype), 3, sizes.data(),
                                   strides.data()),
        kPlanning);
  check(cudnnGetRNNWeightSpaceSize(handle, network.get(), &weight_bytes), kPlanning);
  check(
      cudnnGetRNNTempSpaceSizes(handle, network.get(),
                                stack.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                                input.get(), &workspace_bytes, &reserve_bytes),
      kPlanning);
  weight_offsets = find_weight_offsets(handle, *this);
}

Tensor RecurrencePlan::weight_view(const Tensor& flat, size_t index) const {
  Shape padded{stack.gates(), output_shape[2]}, used{stack.gates(), stack.hidden_size};
  if (index % RecurrentStack::kWeightsPerLayer < 2) {
    padded.push_back(index == 0 ? input_shape[2] : output_shape[2]);
    used.push_back(index == 0 ? stack.input_size : stack.hidden_size);
  }
  return flat.alias(
      {used, contiguous_strides(padded), flat.layout().offset + weight_offsets[index]});
}

}  // namespace mezzo::cuda
