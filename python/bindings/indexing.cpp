#include "mezzo/ops/convert.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/scatter_reduce.h"
#include "mezzo/ops/subscript.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

bool is_plain_integer(py::handle item) {
  return PyLong_CheckExact(item.ptr()) != 0 ||
         (PyIndex_Check(item.ptr()) != 0 && PySequence_Check(item.ptr()) == 0 && !is_tensor(item) &&
          PyBool_Check(item.ptr()) == 0);
}

bool is_basic(py::handle item) {
  return item.is_none() || item.is(py::ellipsis()) || PySlice_Check(item.ptr()) != 0 ||
         is_plain_integer(item);
}

/// As in PyTorch, a short list that holds anything but numbers has an entry for each dimension.
bool stands_for_tuple(py::handle key) {
  constexpr size_t kLongestAsTuple = 31;
  if (PyTuple_Check(key.ptr()) != 0) return true;
  if (PyList_Check(key.ptr()) == 0 || py::len(key) > kLongestAsTuple) return false;
  for (const py::handle item : key) {
    if (is_tensor(item) || PySequence_Check(item.ptr()) != 0 ||
        (is_basic(item) && !is_plain_integer(item)))
      return true;
  }
  return false;
}

Tensor index_from(py::handle item) {
  if (is_tensor(item)) return item.cast<Tensor>();
  return py::module_::import("mezzo._creation").attr("index_from")(item).cast<Tensor>();
}

indexing::TensorIndex subscript_from(py::handle item) {
  if (item.is_none()) return indexing::None;
  if (item.is(py::ellipsis())) return indexing::Ellipsis;
  if (PySlice_Check(item.ptr()) != 0) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw py::error_already_set();
    return indexing::Slice(start, stop, step);
  }
  if (!is_plain_integer(item)) return index_from(item);
  const Py_ssize_t position = PyNumber_AsSsize_t(item.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return position;
}

Tensor::Subscripts subscripts_from(const py::object& key) {
  if (!stands_for_tuple(key)) return {subscript_from(key)};
  Tensor::Subscripts subscripts;
  subscripts.reserve(py::len(key));
  for (const py::handle item : key) subscripts.push_back(subscript_from(item));
  return subscripts;
}

Tensor get_item(const Tensor& x, const py::object& key) { return x.index(subscripts_from(key)); }

void set_item(const Tensor& x, const py::object& key, const Operand& value) {
  x.index_put_(subscripts_from(key), value);
}

/// Adds the in-place method `name_`, and `name`, which writes to a copy.
template <class... Arguments, class... Extra>
void bind_write(Scopes& scopes, const std::string& name,
                const Tensor& (*write)(const Tensor&, Arguments...), const Extra&... extra) {
  // In PyTorch, the copies of the others are contiguous.
  const bool keeps_order = name == "index_put" || name == "index_fill";
  const auto writer = [=](bool in_place) {
    return [=](const Tensor& x, Arguments... arguments) -> Tensor {
      if (in_place) return write(x, arguments...);
      return write(keeps_order ? clone(x) : nominally_contiguous(clone(x)), arguments...);
    };
  };
  scopes.method((name + '_').c_str(), writer(true), extra...);
  scopes.function_and_method(name.c_str(), writer(false), extra...);
}

/// The older spelling of `scatter_add` and `scatter_reduce`.
const Tensor& scatter_with_reduce_(const Tensor& x, int64_t dim, const Tensor& index,
                                   const Operand& source, const std::string& reduce) {
  MEZZO_CHECK(reduce == "add" || reduce == "multiply",
              "scatter: reduce must be 'add' or 'multiply', but is '", reduce, "'");
  const Tensor values = source.is_tensor()
                            ? source.tensor
                            : full(index.shape(), source.scalar, x.dtype(), x.device());
  if (reduce == "add") return scatter_add_(x, dim, index, values);
  return copy_(x, scatter_reduce(clone(x), dim, index, values, "prod"));
}

const Binding kIndexingBinding([](Scopes& scopes) {
  scopes.method("__getitem__", &get_item, "key"_a);
  scopes.method("__setitem__", &set_item, "key"_a, "value"_a);
  bind_write(scopes, "index_put", &index_put_, "indices"_a, "values"_a, "accumulate"_a = false);
  scopes.function_and_method("masked_select", &masked_select, "mask"_a);
  bind_write(scopes, "masked_scatter", &masked_scatter_, "mask"_a, "source"_a);
  scopes.root.def("nonzero", &nonzero);

  const auto dim = "dim"_a, index = "index"_a;
  scopes.function_and_method("gather", &gather, dim, index);
  scopes.function_and_method("index_select", &index_select, dim, index);
  scopes.function_and_method("take_along_dim", &take_along_dim, "indices"_a, "dim"_a = py::none());
  bind_write(scopes, "scatter", &scatter_, dim, index, "src"_a);
  bind_write(scopes, "scatter", &scatter_, dim, index, "value"_a);
  for (const char* source : {"src", "value"}) {
    bind_write(scopes, "scatter", &scatter_with_reduce_, dim, index, py::arg(source), py::kw_only(),
               "reduce"_a);
  }
  bind_write(scopes, "scatter_add", &scatter_add_, dim, index, "src"_a);
  bind_write(scopes, "index_fill", &index_fill_, dim, index, "value"_a);
  bind_write(scopes, "index_copy", &index_copy_, dim, index, "source"_a);
  bind_write(scopes, "index_add", &index_add_, dim, index, "source"_a, py::kw_only(),
             "alpha"_a = 1);
});

}  // namespace
}  // namespace mezzo::python
