#include "mezzo/ops/convert.h"
#include "mezzo/ops/view.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// Applies integers, slices, None and an ellipsis, which gives a view.
Tensor subscript(const Tensor& x, const py::object& key) {
  const py::tuple items =
      py::isinstance<py::tuple>(key) ? py::tuple(key) : py::tuple(py::make_tuple(key));
  int indexed = 0;
  for (const py::handle item : items)
    indexed += static_cast<int>(!item.is_none() && !item.is(py::ellipsis()));
  MEZZO_CHECK_AS(IndexError, indexed <= x.dim(), "too many indices for a tensor of shape ",
                 x.shape());

  Tensor result = x;
  int dim = 0, skipped = x.dim() - indexed;
  for (const py::handle item : items) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (item.is_none()) {
      result = unsqueeze(result, dim++);
    } else if (item.is(py::ellipsis())) {
      dim += std::exchange(skipped, 0);
    } else if (py::isinstance<py::slice>(item)) {
      if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw py::error_already_set();
      result = slice(result, dim++, start, stop, step);
    } else if (PyIndex_Check(item.ptr()) != 0 && !is_tensor(item) &&
               !py::isinstance<py::bool_>(item)) {
      result = select(result, dim, item.cast<int64_t>());
    } else {
      fail<IndexError>("a tensor is indexed by integers, slices, None and an ellipsis, not by ",
                       std::string(py::str(py::type::of(item))));
    }
  }
  return result.is(x) ? view(x, x.shape()) : result;
}

const Binding kBinding([](Scopes& scopes) {
  scopes.method("__getitem__", &subscript, "key"_a);
  scopes.method(
      "__setitem__",
      [](const Tensor& x, const py::object& key, const Operand& value) {
        const Tensor target = subscript(x, key);
        value.is_tensor() ? copy_(target, value.tensor) : fill_(target, value.scalar);
      },
      "key"_a, "value"_a);
});

}  // namespace
}  // namespace mezzo::python
