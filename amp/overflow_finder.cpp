#include "mezzo/amp/overflow_finder.h"

#include <cmath>
#include <limits>

#include "mezzo/amp/grad_scaler.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"

namespace mezzo::amp {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLeastNormalHalf = 0x1p-14;

/// Both are NaN if any element is.
struct Extremes {
  double least = 0, most = 0;

  explicit Extremes(const Tensor& x) {
    if (!x.defined() || !is_floating(x.dtype()) || x.numel() == 0) return;
    least = reduce_to({}, prim::Reduction::kMin, value_of(x), kFloat64).item<double>();
    most = reduce_to({}, prim::Reduction::kMax, value_of(x), kFloat64).item<double>();
  }

  bool has_nan() const { return std::isnan(most); }
  bool is_finite() const { return std::isfinite(least) && std::isfinite(most); }
  bool could_be_masked() const { return least == -kInfinity && most < kInfinity; }
  double magnitude() const { return std::max(std::abs(least), std::abs(most)); }
  const char* fault() const { return has_nan() ? "NaN" : "infinity"; }
};

/// The ops that can write a constant, which is how a mask's infinities get in.
bool writes_constants(std::string_view op) {
  static const std::set<std::string_view> kWriters = {
      "fill_", "index_fill", "index_put", "masked_fill", "pad", "place_rows", "scatter", "where"};
  return kWriters.contains(op);
}

std::string describe_inputs(std::span<const Tensor> inputs, const Tensor& output) {
  double largest = 0;
  for (const Tensor& input : inputs) {
    if (!input.defined() || input.storage() == output.storage()) continue;
    const Extremes extremes(input);
    if (!extremes.is_finite()) return concat(", from an input that holds ", extremes.fault());
    largest = std::max(largest, extremes.magnitude());
  }
  return largest > 0 ? concat(", from inputs of magnitude up to ", largest) : "";
}

std::string shown(const std::string& module) {
  return module.empty() ? "outside any submodule" : "in " + module;
}

}  // namespace

std::string OverflowReport::text() const {
  std::string lines = "No value overflowed.";
  if (first) {
    lines = concat("The first value that is not finite comes from ", first->op, ' ',
                   shown(first->module), ", in the ", first->phase, " pass: ", first->detail, '.');
  }
  for (const auto& [module, magnitude] : underflows) {
    lines += concat("\nA float16 gradient underflows ", shown(module), ": its largest value is ",
                    magnitude, '.');
  }
  return lines;
}

bool OverflowFinder::is_mask(const Tensor& input) const {
  if (!input.defined()) return false;
  return masked_.contains(input.storage()->id()) ||
         (!input.requires_grad() && Extremes(input).could_be_masked());
}

void OverflowFinder::on_forward(const autograd::Node& node, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) {
  if (report_.first) return;
  if (std::string_view(node.name) == GradScaler::kOpName) return try_backward_unscaled(inputs[0]);
  const std::string& module = module_of_node_[node.order] = modules_.empty() ? "" : modules_.back();
  for (const Tensor& input : inputs) {
    if (input.defined() && input.requires_grad() && is_leaf(input)) leaves_[&input.impl()] = input;
  }
  for (const Tensor& output : outputs) {
    const Extremes extremes(output);
    if (extremes.is_finite()) continue;
    const auto masks = [this](const Tensor& input) { return is_mask(input); };
    if (extremes.could_be_masked() &&
        (writes_constants(node.name) || std::any_of(inputs.begin(), inputs.end(), masks))) {
      masked_.insert(output.storage()->id());
      continue;
    }
    report_.first = {module, node.name, "forward",
                     concat("its ", describe(output), " result holds ", extremes.fault(),
                            describe_inputs(inputs, output))};
    return;
  }
}

void OverflowFinder::try_backward_unscaled(const Tensor& loss) {
  Tensors leaves;
  for (const auto& [impl, leaf] : std::exchange(leaves_, {})) {
    if (leaf.requires_grad()) leaves.push_back(leaf);
  }
  scaled_ = in_trial_ = true;
  autograd::grad({loss}, leaves, {filled(loss.shape(), 1, loss.dtype(), loss.device())},
                 /*retain_graph=*/true);
  in_trial_ = false;
}

void OverflowFinder::on_backward(const autograd::Node& node, const Tensor& grad) {
  const auto known = module_of_node_.find(node.order);
  if (report_.first || known == module_of_node_.end()) return;
  const Extremes extremes(grad);
  if (!extremes.is_finite() && (in_trial_ || !scaled_)) {
    report_.first = {
        known->second, node.name, "backward",
        concat("the ", describe(grad), " gradient of its input holds ", extremes.fault())};
  } else if (!in_trial_ && grad.dtype() == kFloat16 && grad.numel() > 0 &&
             extremes.magnitude() < kLeastNormalHalf) {
    report_.underflows.try_emplace(known->second, extremes.magnitude());
  }
}

}  // namespace mezzo::amp
