// The `out` argument. This file's name comes last, so the functions have all been bound.
#include "mezzo/autograd/tape.h"
#include "mezzo/ops/convert.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

void write_out(const char* op, const Tensor& out, const Tensor& result) {
  MEZZO_CHECK(!needs_tape({out, result}), op, ": out= cannot be used while gradients are recorded");
  MEZZO_CHECK(out.device() == result.device() && category(result.dtype()) <= category(out.dtype()),
              op, ": a result of ", describe(result), " cannot be written to out, which is ",
              describe(out));
  if (out.shape() != result.shape()) {
    MEZZO_CHECK(out.numel() == 0, op, ": out has shape ", out.shape(), ", but the result has ",
                result.shape(), "; only an empty tensor is resized");
    out.set_data(empty(result.shape(), out.dtype(), out.device()));
  }
  copy_(out, result);
}

const Binding kOutBinding([](Scopes& scopes) {
  for (const char* name : {"abs",        "add",          "addcdiv",     "addcmul",
                           "addmm",      "all",          "amax",        "amin",
                           "any",        "arange",       "argmax",      "argmin",
                           "atan2",      "baddbmm",      "bernoulli",   "bitwise_and",
                           "bitwise_or", "bmm",          "cat",         "ceil",
                           "clamp",      "cos",          "cumprod",     "cumsum",
                           "div",        "dot",          "empty",       "eq",
                           "erf",        "exp",          "eye",         "floor",
                           "fmod",       "full",         "gather",      "ge",
                           "gt",         "index_select", "kthvalue",    "le",
                           "lerp",       "linspace",     "log",         "log1p",
                           "log2",       "log_softmax",  "logical_and", "logical_not",
                           "logical_or", "logsumexp",    "lt",          "masked_select",
                           "matmul",     "max",          "maximum",     "mean",
                           "median",     "min",          "minimum",     "mm",
                           "mul",        "multinomial",  "mv",          "ne",
                           "neg",        "ones",         "outer",       "pow",
                           "prod",       "rand",         "randint",     "randn",
                           "randperm",   "reciprocal",   "remainder",   "round",
                           "rsqrt",      "sigmoid",      "sign",        "sin",
                           "softmax",    "sort",         "sqrt",        "square",
                           "stack",      "std",          "sub",         "sum",
                           "tanh",       "topk",         "tril",        "triu",
                           "var",        "where",        "zeros"}) {
    // An overload that needs the keyword, so that no other call is slowed.
    const auto with_out = [name, function = py::handle(scopes.functions.attr(name))](
                              const py::args& arguments, const py::object& out,
                              const py::kwargs& options) -> py::object {
      py::object result = function(*arguments, **options);
      if (out.is_none()) return result;
      const auto parts_of = [](const py::object& x) {
        return is_tensor(x) ? Tensors{x.cast<Tensor>()} : x.cast<Tensors>();
      };
      const Tensors targets = parts_of(out), results = parts_of(result);
      MEZZO_CHECK(targets.size() == results.size(), name, ": out must have ", results.size(),
                  " tensors");
      for (size_t i = 0; i < targets.size(); ++i) write_out(name, targets[i], results[i]);
      return is_tensor(result) ? out : py::type::of(result)(*out);
    };
    scopes.function(name, with_out, "out"_a);
  }
});

}  // namespace
}  // namespace mezzo::python
