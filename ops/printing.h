#pragma once

#include "mezzo/autograd/node.h"

/// Tensors as text, laid out as PyTorch's Python lays them out.
namespace mezzo {

struct PrintOptions {
  int precision = 4;
  /// A tensor of more elements shows only `edgeitems` at each end of a dimension.
  double threshold = 1000;
  int64_t edgeitems = 3;
  int64_t linewidth = 80;
  /// Whether numbers have exponents. By default it depends on their range.
  std::optional<bool> sci_mode;
};

/// Those of the whole process, in both languages.
PrintOptions& print_options();

/// Waits for the device. A dtype that needs naming is `dtype_name`, if that is not empty.
std::string to_string(const Tensor& x, std::string_view dtype_name = {});
std::ostream& operator<<(std::ostream& out, const Tensor& x);
std::ostream& operator<<(std::ostream& out, Scalar value);

/// The node of "layer_norm" is "LayerNormBackward".
std::string name_of_node(const autograd::Node& node);

}  // namespace mezzo
