#pragma once

#include <utility>

#include "mezzo/nn/module.h"
#include "mezzo/ops/cross_entropy.h"

namespace mezzo::nn {

/// A module from a prediction and its target to a loss.
class Loss : public Module {
 public:
  virtual Tensor forward(const Tensor& input, const Tensor& target) = 0;
  Tensor operator()(const Tensor& input, const Tensor& target) {
    return call(*this, input, target);
  }
};

/// A loss that calls `kFunction` with its reduction and the further fields `kArguments`.
template <class Options, auto kFunction, auto... kArguments>
class UnweightedLoss : public Loss {
 public:
  explicit UnweightedLoss(const Options& options = {}) : options(options) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return kFunction(input, target, options.reduction, options.*kArguments...);
  }

  Options options;
};

struct LossOptions {
  LossReduction reduction = LossReduction::kMean;
};
using MSELoss = UnweightedLoss<LossOptions, mse_loss>;
using L1Loss = UnweightedLoss<LossOptions, l1_loss>;

struct SmoothL1LossOptions {
  LossReduction reduction = LossReduction::kMean;
  double beta = 1;
};
using SmoothL1Loss =
    UnweightedLoss<SmoothL1LossOptions, smooth_l1_loss, &SmoothL1LossOptions::beta>;

struct HuberLossOptions {
  LossReduction reduction = LossReduction::kMean;
  double delta = 1;
};
using HuberLoss = UnweightedLoss<HuberLossOptions, huber_loss, &HuberLossOptions::delta>;

struct KLDivLossOptions {
  LossReduction reduction = LossReduction::kMean;
  bool log_target = false;
};
using KLDivLoss = UnweightedLoss<KLDivLossOptions, kl_div, &KLDivLossOptions::log_target>;

// Weights move from the options into buffers, so that they follow the module and are saved with it.

template <auto kFunction>
class ClassLoss : public Loss {
 public:
  explicit ClassLoss(CrossEntropyOptions given = {})
      : weight(register_buffer("weight", std::exchange(given.weight, {}))),
        options(std::move(given)) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return kFunction(input, target,
                     {options.ignore_index, options.reduction, weight, options.label_smoothing});
  }

  const Tensor& weight;
  CrossEntropyOptions options;
};
using CrossEntropyLoss = ClassLoss<cross_entropy>;
using NLLLoss = ClassLoss<nll_loss>;

struct BCELossOptions {
  Tensor weight;
  LossReduction reduction = LossReduction::kMean;
};

class BCELoss : public Loss {
 public:
  explicit BCELoss(BCELossOptions given = {})
      : weight(register_buffer("weight", std::exchange(given.weight, {}))),
        options(std::move(given)) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return binary_cross_entropy(input, target, weight, options.reduction);
  }

  const Tensor& weight;
  BCELossOptions options;
};

struct BCEWithLogitsLossOptions {
  Tensor weight;
  LossReduction reduction = LossReduction::kMean;
  Tensor pos_weight;
};

class BCEWithLogitsLoss : public Loss {
 public:
  explicit BCEWithLogitsLoss(BCEWithLogitsLossOptions given = {})
      : weight(register_buffer("weight", std::exchange(given.weight, {}))),
        pos_weight(register_buffer("pos_weight", std::exchange(given.pos_weight, {}))),
        options(std::move(given)) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return binary_cross_entropy_with_logits(input, target, weight, options.reduction, pos_weight);
  }

  const Tensor& weight;
  const Tensor& pos_weight;
  BCEWithLogitsLossOptions options;
};

}  // namespace mezzo::nn
