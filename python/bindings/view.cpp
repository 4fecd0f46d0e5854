#include "mezzo/ops/view.h"

#include <pybind11/typing.h>

#include "mezzo/ops/in_place.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/pad.h"
#include "mezzo/ops/rearrange.h"
#include "mezzo/python/bindings/synonyms.h"

namespace mezzo::python {
namespace {

using Sized = Tensor (*)(const Tensor&, const Shape&);
using Pieces = py::typing::Tuple<Tensor, py::ellipsis>;

Pieces as_tuple(const Tensors& pieces) { return py::tuple(py::cast(pieces)); }

/// The method takes its sizes as separate arguments too.
void bind_sized(Scopes& scopes, const char* name, Sized op, const char* keyword,
                bool is_function = true) {
  scopes.method(name,
                [op](const Tensor& x, const py::args& sizes) { return op(x, shape_of(sizes)); });
  scopes.method(name, op, py::arg(keyword));
  if (is_function) scopes.function(name, op, "input"_a, py::arg(keyword));
}

void bind_joins(Scopes& scopes) {
  const auto dim = "dim"_a = 0;
  scopes.function("cat", &cat, "tensors"_a, dim);
  scopes.function("stack", &stack, "tensors"_a, dim);
  for (const char* keyword : {"split_size_or_sections", "split_size"}) {
    scopes.function_and_method(
        "split",
        [](const Tensor& x, const std::variant<int64_t, std::vector<int64_t>>& sizes, int64_t d) {
          return as_tuple(sizes.index() == 0 ? split(x, std::get<0>(sizes), d)
                                             : split_with_sizes(x, std::get<1>(sizes), d));
        },
        py::arg(keyword), dim);
  }
  scopes.function_and_method(
      "chunk", [](const Tensor& x, int64_t n, int64_t d) { return as_tuple(chunk(x, n, d)); },
      "chunks"_a, dim);
  scopes.function_and_method(
      "unbind", [](const Tensor& x, int64_t d) { return as_tuple(unbind(x, d)); }, dim);
}

void bind_copies(Scopes& scopes) {
  bind_sized(scopes, "flip", &flip, "dims");
  bind_sized(scopes, "repeat", &repeat, "repeats", false);
  bind_sized(scopes, "tile", &tile, "dims");
  scopes.function_and_method("rot90", &rot90, "k"_a = 1, "dims"_a = py::make_tuple(0, 1));
  scopes.function_and_method("roll", &roll, "shifts"_a, "dims"_a = py::tuple());
  scopes.function_and_method("repeat_interleave", &repeat_interleave, "repeats"_a,
                             "dim"_a = py::none(), py::kw_only(), "output_size"_a = py::none());
  for (const auto& [name, op] : {std::pair("tril", &tril), {"triu", &triu}, {"diag", &diag}})
    scopes.function_and_method(name, op, "diagonal"_a = 0);
  scopes.function_and_method("diag_embed", &diag_embed, "offset"_a = 0, "dim1"_a = -2,
                             "dim2"_a = -1);
  scopes.nn_function(
      "pad",
      [](const Tensor& x, const Shape& amounts, std::string_view mode,
         std::optional<Scalar> value) {
        return pad(x, amounts, parse_pad_mode(mode), value.value_or(0));
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = py::none(),
      "Extends or crops the last dimensions, by a pair of amounts for each.");
}

const Binding kViewBinding([](Scopes& scopes) {
  scopes.method("view", [](const Tensor& x, const py::args& sizes) {
    const bool is_dtype = sizes.size() == 1 && py::isinstance<DTypeObject>(sizes[0]);
    return is_dtype ? view_as_dtype(x, sizes[0].cast<DType>()) : view(x, shape_of(sizes));
  });
  scopes.method("view", &view, "size"_a);
  scopes.method("view", &view_as_dtype, "dtype"_a);
  bind_sized(scopes, "reshape", &reshape, "shape");
  bind_sized(scopes, "permute", &permute, "dims");
  bind_sized(scopes, "expand", &expand, "size", false);
  bind_sized(scopes, "broadcast_to", &expand, "size");
  for (const auto& [name, op] :
       {std::pair("view_as", &view), {"reshape_as", &reshape}, {"expand_as", &expand}}) {
    scopes.method(
        name, [op = op](const Tensor& x, const Tensor& other) { return op(x, other.shape()); },
        "other"_a);
  }
  scopes.function_and_method("unflatten", &unflatten, "dim"_a, "sizes"_a);
  scopes.function_and_method("movedim", &movedim, "source"_a, "destination"_a);
  scopes.function_and_method("diagonal", &diagonal, "offset"_a = 0, "dim1"_a = 0, "dim2"_a = 1);
  scopes.method("unfold", &unfold, "dimension"_a, "size"_a, "step"_a);
  scopes.function_and_method("as_strided", &as_strided, "size"_a, "stride"_a,
                             "storage_offset"_a = py::none());
  scopes.function_and_method("flatten", &flatten, "start_dim"_a = 0, "end_dim"_a = -1);
  scopes.function_and_method("unsqueeze", &unsqueeze, "dim"_a);
  scopes.function_and_method("squeeze", &squeeze, "dim"_a = py::none());
  scopes.function_and_method("transpose", &transpose, "dim0"_a, "dim1"_a);
  scopes.function_and_method("t", +[](const Tensor& x) { return x.t(); });
  scopes.function_and_method("narrow", &narrow, "dim"_a, "start"_a, "length"_a);
  scopes.function_and_method("select", &mezzo::select, "dim"_a, "index"_a);
  scopes.property("T", [](const Tensor& x) {
    Shape reversed;
    for (int d = 0; d < x.dim(); ++d) reversed.insert(0, d);
    return permute(x, reversed);
  });
  scopes.property("mT", [](const Tensor& x) { return transpose(x, -2, -1); });
  scopes.method("squeeze_", &squeeze_, "dim"_a = py::none());
  scopes.method("unsqueeze_", &unsqueeze_, "dim"_a);
  scopes.method("transpose_", &transpose_, "dim0"_a, "dim1"_a);
  bind_joins(scopes);
  bind_copies(scopes);

  accept_numpy_keywords(scopes, {"cat", "stack", "squeeze", "unsqueeze"});
  for (const auto& [synonym, name] : {std::pair("concat", "cat"),
                                      {"concatenate", "cat"},
                                      {"moveaxis", "movedim"},
                                      {"swapaxes", "transpose"},
                                      {"swapdims", "transpose"}}) {
    add_synonym(scopes, synonym, name);
  }
});

}  // namespace
}  // namespace mezzo::python
