#pragma once

#include <optional>

#include "mezzo/amp/autocast.h"
#include "mezzo/amp/grad_scaler.h"

/// apex's way into mixed precision, on the same policies and scaler as `autocast`.
namespace mezzo::amp {

struct InitializeOptions {
  /// "O0": float32. "O1": each op casts by its rule. "O2": inputs are 16-bit and no op widens them,
  /// with float32 master weights. "O3": the parameters themselves are 16-bit.
  std::string opt_level = "O1";
  DType dtype = kFloat16;
  /// A static scale. By default it is dynamic for float16 at O1 and O2, and otherwise there is
  /// none.
  std::optional<double> loss_scale;
  bool force_dynamic_scale = false;
  double min_loss_scale = 1, max_loss_scale = 1 << 24;
  /// Each loss has a scale of its own.
  int64_t num_losses = 1;
};

class MixedPrecision {
 public:
  explicit MixedPrecision(const InitializeOptions& options);

  /// For the forward pass, as in `amp::Autocast region(mixed.policy())`.
  const Policy& policy() const { return policy_; }
  /// The dtype that parameters, and floating-point inputs, are converted to, if any.
  std::optional<DType> parameter_dtype() const { return parameter_dtype_; }
  std::optional<DType> input_dtype() const { return input_dtype_; }

  /// Adds the true gradients of `loss` to the optimizers' parameters, so it may be called several
  /// times before a step. The two halves are for callers that run the backward pass themselves.
  void backward(const Tensor& loss, const std::vector<Steppable*>& optimizers, int64_t loss_id = 0);
  Tensor begin_backward(const Tensor& loss, const std::vector<Steppable*>& optimizers,
                        int64_t loss_id);
  /// If the pass failed, only puts the earlier gradients back.
  void end_backward(const std::vector<Steppable*>& optimizers, int64_t loss_id,
                    bool succeeded = true);

  /// Steps, unless a backward pass has overflowed since the last step.
  void step(Steppable& optimizer);

  /// Disabled where the level needs no scale.
  GradScaler& scaler(int64_t loss_id);

 private:
  Policy policy_;
  std::optional<DType> parameter_dtype_, input_dtype_;
  std::vector<GradScaler> scalers_;
  /// Parameters, and the gradients that they had before the pass in hand.
  std::vector<std::pair<Tensor, Tensor>> set_aside_;
  std::map<const Steppable*, Tensor> overflows_;
};

template <class Module>
MixedPrecision initialize(Module& model, const InitializeOptions& options = {}) {
  MixedPrecision mixed(options);
  if (const std::optional<DType> dtype = mixed.parameter_dtype()) model.to(*dtype);
  return mixed;
}

}  // namespace mezzo::amp
