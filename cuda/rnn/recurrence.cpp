#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/cudnn/handle.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/rnn/recurrence_plan.h"
#include "mezzo/lowering/carver.h"

namespace mezzo::cuda {
namespace {

/// What cuDNN's backward calls need, padded and in the stack's dtype. Packing the weights on every
/// call converts them too, so parameters are never flattened or cast by themselves.
struct Reserve {
  Tensor weights, x, h0, c0;
  /// The size of the tensors above, which must start as zeros.
  int64_t input_bytes;
  Tensor y, hn, cn, of_cudnn;

  Reserve(const RecurrencePlan& plan, Carver& carver) {
    const DType dtype = plan.stack.dtype;
    weights = carver.take({static_cast<int64_t>(plan.weight_bytes) / size_of(dtype)}, dtype);
    x = carver.take(plan.input_shape, dtype);
    h0 = carver.take(plan.state_shape, dtype);
    c0 = carver.take(plan.state_shape, dtype);
    input_bytes = carver.bytes_used();
    y = carver.take(plan.output_shape, dtype);
    hn = carver.take(plan.state_shape, dtype);
    cn = carver.take(plan.state_shape, dtype);
    of_cudnn = carver.take({static_cast<int64_t>(plan.reserve_bytes)}, kUInt8);
  }
};

/// Collects copies into and out of padded tensors, to run them in few launches.
class Copies {
 public:
  void pad(const Tensor& padded, const Tensor& source) {
    if (source.defined()) add(views::corner(padded, source.shape()), source);
  }
  void unpad(const Tensor& target, const Tensor& padded) {
    if (target.defined()) add(target, views::corner(padded, target.shape()));
  }
  void add(const Tensor& target, const Tensor& source) {
    each_.maps.push_back({value_of(source), {target}});
  }
  void flush(Gpu& gpu) { run(gpu, std::exchange(each_, {})); }

 private:
  prim::MapEach each_;
};

void clear(Gpu& gpu, const Tensor& buffer, int64_t bytes) {
  check(cudaMemsetAsync(buffer.data(), 0, bytes, gpu.stream().get()), "clear memory");
}

struct BackwardScratch {
  Tensor dweights, dy, dhn, dcn;
  /// The size of the tensors above, which must start as zeros.
  int64_t input_bytes;
  Tensor dx, dh0, dc0, workspace;

  BackwardScratch(const RecurrencePlan& plan, const Reserve& reserve, Carver& carver) {
    const DType dtype = plan.stack.dtype;
    dweights = carver.take(reserve.weights.shape(), dtype);
    dy = carver.take(plan.output_shape, dtype);
    dhn = carver.take(plan.state_shape, dtype);
    dcn = carver.take(plan.state_shape, dtype);
    input_bytes = carver.bytes_used();
    dx = carver.take(plan.input_shape, dtype);
    dh0 = carver.take(plan.state_shape, dtype);
    dc0 = carver.take(plan.state_shape, dtype);
    workspace = carver.take({static_cast<int64_t>(plan.workspace_bytes)}, kUInt8);
  }
};

}  // namespace

int64_t reserve_bytes(Gpu& gpu, const prim::RecurrentStack& stack) {
  Carver measure;
  const Reserve reserve(RecurrencePlan::of(gpu, stack), measure);
  return measure.bytes_used();
}

void run(Gpu& gpu, const prim::Recurrence& forward) {
  const RecurrencePlan& plan = RecurrencePlan::of(gpu, forward.stack);
  Carver carver(forward.reserve);
  const Reserve reserve(plan, carver);

  clear(gpu, forward.reserve, reserve.input_bytes);
  Copies copies;
  for (size_t i = 0; i < forward.weights.size(); ++i) {
    if (!forward.weights[i].defined()) continue;
    const Tensor place = plan.weight_view(reserve.weights, i);
    copies.add(place, views::reshape(forward.weights[i], place.shape()));
  }
  copies.pad(reserve.x, forward.x);
  copies.pad(reserve.h0, forward.h0);
  copies.pad(reserve.c0, forward.c0);
  copies.flush(gpu);

  const Tensor &hn = reserve.hn, &cn = reserve.cn;
  const Tensor workspace = gpu.scratch(plan.workspace_bytes);
  plan.forward_calls.run(gpu, {forward.reserve.data(), workspace.data()}, [&] {
    check(cudnnRNNForward(cudnn_handle(gpu), plan.network.get(),
                          plan.stack.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                          nullptr, plan.input.get(), reserve.x.data(), plan.output.get(),
                          reserve.y.data(), plan.state.get(), reserve.h0.data(), hn.data(),
                          plan.state.get(), reserve.c0.data(), cn.data(), plan.weight_bytes,
                          reserve.weights.data(), plan.workspace_bytes, workspace.data(),
                          plan.reserve_bytes,
                          plan.reserve_bytes > 0 ? reserve.of_cudnn.data() : nullptr),
          "run a recurrent layer");
  });
  copies.unpad(forward.y, reserve.y);
  copies.unpad(forward.hn, hn);
  copies.unpad(forward.cn, cn);
  copies.flush(gpu);
}

void run(Gpu& gpu, const prim::RecurrenceBackward& backward) {
  const RecurrencePlan& plan = RecurrencePlan::of(gpu, backward.stack);
  Carver reserve_carver(backward.reserve), measure;
  const Reserve reserve(plan, reserve_carver);
  const BackwardScratch measured(plan, reserve, measure);
  const Tensor buffer = gpu.scratch(measure.bytes_used());
  Carver carver(buffer);
  const BackwardScratch scratch(plan, reserve, carver);

  clear(gpu, buffer, scratch.input_bytes);
  Copies copies;
  copies.pad(scratch.dy, backward.dy);
  copies.pad(scratch.dhn, backward.dhn);
  copies.pad(scratch.dcn, backward.dcn);
  copies.flush(gpu);

  const Tensors& dweights = backward.dweights;
  void* wanted_weights =
      std::any_of(dweights.begin(), dweights.end(), std::mem_fn(&Tensor::defined))
          ? scratch.dweights.data()
          : nullptr;
  plan.backward_calls.run(gpu, {backward.reserve.data(), buffer.data(), wanted_weights}, [&] {
    cudnnHandle_t handle = cudnn_handle(gpu);
    check(cudnnRNNBackwardData_v8(
              handle, plan.network.get(), nullptr, plan.output.get(), reserve.y.data(),
              scratch.dy.data(), plan.input.get(), scratch.dx.data(), plan.state.get(),
              reserve.h0.data(), scratch.dhn.data(), scratch.dh0.data(), plan.state.get(),
              reserve.c0.data(), scratch.dcn.data(), scratch.dc0.data(), plan.weight_bytes,
              reserve.weights.data(), plan.workspace_bytes, scratch.workspace.data(),
              plan.reserve_bytes, reserve.of_cudnn.data()),
          "differentiate a recurrent layer");
    if (wanted_weights == nullptr) return;
    check(cudnnRNNBackwardWeights_v8(
              handle, plan.network.get(), CUDNN_WGRAD_MODE_ADD, nullptr, plan.input.get(),
              reserve.x.data(), plan.state.get(), reserve.h0.data(), plan.output.get(),
              reserve.y.data(), plan.weight_bytes, wanted_weights, plan.workspace_bytes,
              scratch.workspace.data(), plan.reserve_bytes, reserve.of_cudnn.data()),
          "differentiate a recurrent layer");
  });

  for (size_t i = 0; i < dweights.size(); ++i) {
    if (!dweights[i].defined()) continue;
    const Tensor place = plan.weight_view(scratch.dweights, i);
    copies.add(views::reshape(dweights[i], place.shape()), place);
  }
  copies.unpad(backward.dx, scratch.dx);
  copies.unpad(backward.dh0, scratch.dh0);
  copies.unpad(backward.dc0, scratch.dc0);
  copies.flush(gpu);
}

}  // namespace mezzo::cuda
