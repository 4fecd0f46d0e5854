#include "mezzo/python/bindings/elementwise.h"

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/logic.h"

namespace mezzo::python {
namespace {

/// `symbol` is the middle of Python's name for an operator, as "add" is of `__add__`.
void bind_operator(Scopes& scopes, const std::string& symbol, const std::string& name,
                   bool arithmetic = true) {
  const Elementwise* op = &elementwise(name);
  scopes.method(("__" + symbol + "__").c_str(),
                [op](const Tensor& a, const Operand& b) { return (*op)(a, b); }, "other"_a,
                py::is_operator());
  if (!arithmetic) return;
  scopes.method(("__r" + symbol + "__").c_str(),
                [op](const Tensor& b, const Operand& a) { return (*op)(a, b); }, "other"_a,
                py::is_operator());
  scopes.method(("__i" + symbol + "__").c_str(),
                [op](const Tensor& a, const Operand& b) { return op->in_place(a, b); }, "other"_a,
                py::is_operator());
}

void bind_operators(Scopes& scopes) {
  for (const char* name : {"add", "sub", "mul", "pow"}) bind_operator(scopes, name, name);
  bind_operator(scopes, "truediv", "div");
  bind_operator(scopes, "floordiv", "floor_divide");
  bind_operator(scopes, "mod", "remainder");
  for (const char* name : {"and", "or", "xor"})
    bind_operator(scopes, name, concat("bitwise_", name));
  for (const char* name : {"eq", "ne", "lt", "le", "gt", "ge"})
    bind_operator(scopes, name, name, false);
  // `pow` picks a cheaper op for a square.
  py::delattr(scopes.tensor_class(), "__pow__");
  scopes.method(
      "__pow__", [](const Tensor& a, const Operand& b) { return pow(a, b); }, "exponent"_a,
      py::is_operator());
  scopes.method("__neg__", &neg);
  scopes.method("__abs__", static_cast<Tensor (*)(const Tensor&)>(&abs));
  scopes.method("__invert__", &bitwise_not);
}

const Binding kBinding([](Scopes& scopes) {
  for (const char* name : {"abs",  "neg",         "sign",  "square", "reciprocal", "sqrt",  "rsqrt",
                           "exp",  "expm1",       "log",   "log1p",  "log2",       "log10", "sin",
                           "cos",  "tan",         "asin",  "acos",   "atan",       "sinh",  "cosh",
                           "tanh", "sigmoid",     "erf",   "floor",  "ceil",       "round", "trunc",
                           "relu", "logical_not", "isnan", "isinf",  "isfinite"}) {
    bind_unary(scopes, name);
  }
  for (const char* name : {"mul", "div", "floor_divide", "remainder", "minimum", "maximum", "eq",
                           "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor",
                           "bitwise_and", "bitwise_or", "bitwise_xor"}) {
    bind_binary(scopes, name);
  }
  bind_operators(scopes);

  const auto alpha = "alpha"_a = 1;
  scopes.function_and_method("add", &add, "other"_a, py::kw_only(), alpha);
  scopes.function_and_method("sub", &sub, "other"_a, py::kw_only(), alpha);
  scopes.method("add_", &add_, "other"_a, py::kw_only(), alpha);
  scopes.method("sub_", &sub_, "other"_a, py::kw_only(), alpha);
  scopes.function_and_method("pow", static_cast<Tensor (*)(const Operand&, const Operand&)>(&pow),
                             "exponent"_a);
  scopes.method(
      "pow_",
      [](const Tensor& x, const Operand& exponent) {
        return elementwise("pow").in_place(x, exponent);
      },
      "exponent"_a);
  scopes.function_and_method("bitwise_not", &bitwise_not);
  scopes.function(
      "where",
      [](const Tensor& condition, const Operand& a, const Operand& b) {
        return where(condition, a, b);
      },
      "condition"_a, "input"_a, "other"_a);
  scopes.method(
      "where",
      [](const Tensor& a, const Tensor& condition, const Operand& b) {
        return where(condition, a, b);
      },
      "condition"_a, "other"_a);
  scopes.function_and_method("masked_fill", &masked_fill, "mask"_a, "value"_a);
  scopes.method("masked_fill_", &masked_fill_, "mask"_a, "value"_a);

  scopes.root.def("op_names", [] {
    std::vector<std::string_view> names;
    for (const auto& [name, op] : Op::all()) names.push_back(name);
    return names;
  });
});

}  // namespace

const Elementwise& elementwise(std::string_view name) {
  return dynamic_cast<const Elementwise&>(*Op::all().at(name));
}

void bind_unary(Scopes& scopes, const std::string& name) {
  const Elementwise* op = &elementwise(name);
  scopes.function_and_method(name.c_str(), [op](const Tensor& x) { return (*op)(x); });
  scopes.method((name + '_').c_str(), [op](const Tensor& x) { return op->in_place(x); });
}

void bind_binary(Scopes& scopes, const std::string& name) {
  const Elementwise* op = &elementwise(name);
  scopes.function_and_method(
      name.c_str(), [op](const Operand& a, const Operand& b) { return (*op)(a, b); }, "other"_a);
  scopes.method((name + '_').c_str(),
                [op](const Tensor& a, const Operand& b) { return op->in_place(a, b); }, "other"_a);
}

}  // namespace mezzo::python
