#include "mezzo/ops/convert.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/view.h"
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

/// A key, as the view that its integers, slices, None and ellipsis give, and the tensors that then
/// index that view.
struct Subscript {
  Subscript(const Tensor& x, const py::object& key) : base(x) {
    const py::tuple items = stands_for_tuple(key) ? py::tuple(key) : py::tuple(py::make_tuple(key));
    Tensors advanced;
    int skipped = x.dim();
    for (const py::handle item : items) {
      if (is_basic(item)) {
        skipped -= static_cast<int>(!item.is_none() && !item.is(py::ellipsis()));
      } else {
        const Tensor& index = advanced.emplace_back(index_from(item));
        skipped -= is_mask(index) ? index.dim() : 1;
      }
    }
    MEZZO_CHECK_AS(IndexError, skipped >= 0, "too many indices for a tensor of shape ", x.shape());

    auto next = advanced.begin();
    for (const py::handle item : items) {
      Py_ssize_t start = 0, stop = 0, step = 0;
      if (item.is_none()) {
        base = unsqueeze(base, dim_++);
      } else if (item.is(py::ellipsis())) {
        dim_ += std::exchange(skipped, 0);
      } else if (PySlice_Check(item.ptr()) != 0) {
        if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw py::error_already_set();
        const bool whole = start == 0 && stop == PY_SSIZE_T_MAX && step == 1;
        if (!whole) base = slice(base, dim_, start, stop, step);
        ++dim_;
      } else if (is_plain_integer(item)) {
        const Py_ssize_t position = PyNumber_AsSsize_t(item.ptr(), PyExc_IndexError);
        if (position == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
        base = select(base, dim_, position);
      } else {
        add(*next++);
      }
    }
  }

  Tensor base;
  Tensors indices;

 private:
  void add(Tensor index) {
    if (index.dim() == 0 && is_mask(index)) {
      base = unsqueeze(base, dim_);
      index = unsqueeze(index, 0);
    } else if (index.dim() == 0 && !is_floating(index.dtype())) {
      base = select(base, dim_, index.item<int64_t>());
      return;
    }
    indices.resize(indices.size() + dim_ - covered_);
    indices.push_back(index);
    dim_ += is_mask(index) ? index.dim() : 1;
    covered_ = dim_;
  }

  /// The next dimension of `base`, and how many of them `indices` speaks for.
  int dim_ = 0, covered_ = 0;
};

Tensor get_item(const Tensor& x, const py::object& key) {
  const Subscript part(x, key);
  if (!part.indices.empty()) return index(part.base, part.indices);
  return part.base.is(x) ? view(x, x.shape()) : part.base;
}

void set_item(const Tensor& x, const py::object& key, const Operand& value) {
  const Subscript part(x, key);
  if (!part.indices.empty()) {
    index_put_(part.base, part.indices, value);
  } else if (value.is_tensor()) {
    copy_(part.base, without_leading_ones(value.tensor, part.base.dim()));
  } else {
    fill_(part.base, value.scalar);
  }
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
  bind_write(scopes, "scatter_add", &scatter_add_, dim, index, "src"_a);
  bind_write(scopes, "index_fill", &index_fill_, dim, index, "value"_a);
  bind_write(scopes, "index_copy", &index_copy_, dim, index, "source"_a);
  bind_write(scopes, "index_add", &index_add_, dim, index, "source"_a, py::kw_only(),
             "alpha"_a = 1);
});

}  // namespace
}  // namespace mezzo::python
