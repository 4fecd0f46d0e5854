// Ops that are made of others. mezzo/nn/_functions.py gives some of them PyTorch's arguments.
#include <set>

#include "mezzo/ops/ctc_loss.h"
#include "mezzo/ops/embedding_bag.h"
#include "mezzo/ops/grid_sample.h"
#include "mezzo/ops/patches.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/scatter_reduce.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

void bind_sampling_grids(Scopes& scopes) {
  const auto aligned = "align_corners"_a = py::none();
  scopes.nn_function(
      "grid_sample",
      [](const Tensor& x, const Tensor& grid, const std::string& mode, const std::string& padding,
         std::optional<bool> corners) {
        return grid_sample(x, grid, {mode, padding, corners.value_or(false)});
      },
      "input"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros", aligned,
      "Samples images or volumes at the points of a grid, which run from -1 to 1.");
  scopes.nn_function(
      "affine_grid",
      [](const Tensor& theta, const Shape& size, std::optional<bool> corners) {
        return affine_grid(theta, size, corners.value_or(false));
      },
      "theta"_a, "size"_a, aligned, "The grid of a batch of affine maps, for grid_sample.");
}

void bind_patches(Scopes& scopes) {
  const auto dilation = "dilation"_a = 1, padding = "padding"_a = 0, stride = "stride"_a = 1;
  scopes.nn_function(
      "unfold",
      [](const Tensor& x, const Shape& kernel, const Shape& gap, const Shape& margin,
         const Shape& step) { return im2col(x, {kernel, gap, margin, step}); },
      "input"_a, "kernel_size"_a, dilation, padding, stride, "The patches of images, as columns.");
  scopes.nn_function(
      "fold",
      [](const Tensor& x, const Shape& size, const Shape& kernel, const Shape& gap,
         const Shape& margin,
         const Shape& step) { return col2im(x, size, {kernel, gap, margin, step}); },
      "input"_a, "output_size"_a, "kernel_size"_a, dilation, padding, stride,
      "Adds columns of patches up into images.");
}

const Binding kCompositeBinding([](Scopes& scopes) {
  bind_sampling_grids(scopes);
  bind_patches(scopes);
  const auto include_self = "include_self"_a = true;
  scopes.function_and_method("scatter_reduce", &scatter_reduce, "dim"_a, "index"_a, "src"_a,
                             "reduce"_a, py::kw_only(), include_self);
  scopes.function_and_method("index_reduce", &index_reduce, "dim"_a, "index"_a, "source"_a,
                             "reduce"_a, py::kw_only(), include_self);
  scopes.root.def("require_all", [](const Tensor& condition, const std::string& message) {
    // The device may report it at any later time.
    static auto& messages = *new std::set<std::string>;
    require_all(condition, messages.insert(message).first->c_str());
  });
  scopes.root.def("embedding_bag", [](const Tensor& indices, const Tensor& weight,
                                      const OptionalTensor& offsets, const std::string& mode,
                                      const OptionalTensor& factors, bool has_end,
                                      std::optional<int64_t> padding) {
    return embedding_bag(indices, weight,
                         {or_undefined(offsets), mode, or_undefined(factors), has_end, padding});
  });
  scopes.root.def("ctc_loss",
                  [](const Tensor& x, const Tensor& targets, const Tensor& lengths,
                     const Tensor& label_counts, int64_t blank, int reduction, bool zero_infinity) {
                    return ctc_loss(x, targets, lengths, label_counts,
                                    {blank, static_cast<LossReduction>(reduction), zero_infinity});
                  });
});

}  // namespace
}  // namespace mezzo::python
