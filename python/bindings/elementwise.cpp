#include "mezzo/ops/elementwise.h"

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/view.h"
#include "mezzo/python/bindings/synonyms.h"

namespace mezzo::python {
namespace {

/// The op that was declared under `name`.
const Elementwise& elementwise(std::string_view name) {
  return dynamic_cast<const Elementwise&>(*Op::all().at(name));
}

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
  bind_operator(scopes, "lshift", "bitwise_left_shift");
  bind_operator(scopes, "rshift", "bitwise_right_shift");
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

// These two add `mezzo.name`, `Tensor.name` and `Tensor.name_`.

void bind_unary(Scopes& scopes, const std::string& name) {
  const Elementwise* op = &elementwise(name);
  scopes.function_and_method(name.c_str(), [op](const Tensor& x) { return (*op)(x); });
  scopes.method((name + '_').c_str(), [op](const Tensor& x) { return op->in_place(x); });
}

void bind_binary(Scopes& scopes, const std::string& name, const char* keyword = "other") {
  const Elementwise* op = &elementwise(name);
  scopes.function_and_method(
      name.c_str(), [op](const Operand& a, const Operand& b) { return (*op)(a, b); },
      py::arg(keyword));
  scopes.method((name + '_').c_str(),
                [op](const Tensor& a, const Operand& b) { return op->in_place(a, b); },
                py::arg(keyword));
}

const Elementwise& division(const std::optional<std::string_view>& rounding) {
  MEZZO_CHECK(!rounding || rounding == "trunc" || rounding == "floor",
              "div: rounding_mode must be None, 'trunc' or 'floor', but is '", *rounding, '\'');
  static const std::array kOps = {&elementwise("div"), &elementwise("trunc_divide"),
                                  &elementwise("floor_divide")};
  return *kOps[rounding ? 1 + static_cast<int>(rounding == "floor") : 0];
}

/// Adds `name` and `name_` from one lambda, which `make` returns for each of the two.
template <class Make, class... Extra>
void bind_both_forms(Scopes& scopes, const std::string& name, Make make, const Extra&... extra) {
  scopes.function_and_method(name.c_str(), make(false), extra...);
  scopes.method((name + '_').c_str(), make(true), extra...);
}

Tensor call(const Elementwise& op, bool in_place, Operands operands) {
  if (!in_place) return op(std::move(operands));
  Tensor target = operands[0].tensor;
  op.in_place(std::move(operands));
  return target;
}

void bind_with_options(Scopes& scopes) {
  using Bound = const std::optional<Operand>&;
  using Limit = std::optional<double>;
  bind_both_forms(
      scopes, "div",
      [](bool in_place) {
        return [=](const Operand& a, const Operand& b, std::optional<std::string_view> rounding) {
          return call(division(rounding), in_place, {a, b});
        };
      },
      "other"_a, py::kw_only(), "rounding_mode"_a = py::none());
  bind_both_forms(
      scopes, "clamp",
      [](bool in_place) {
        return [=](const Tensor& x, Bound low, Bound high) {
          return in_place ? clamp_(x, low, high) : clamp(x, low, high);
        };
      },
      "min"_a = py::none(), "max"_a = py::none());
  bind_binary(scopes, "clamp_min", "min");
  bind_binary(scopes, "clamp_max", "max");
  bind_both_forms(
      scopes, "lerp",
      [](bool in_place) {
        return [in_place, op = &elementwise("lerp")](const Tensor& a, const Tensor& b,
                                                     const Operand& weight) {
          return call(*op, in_place, {a, b, weight});
        };
      },
      "end"_a, "weight"_a);
  for (const char* name : {"addcmul", "addcdiv"}) {
    bind_both_forms(
        scopes, name,
        [op = &elementwise(name)](bool in_place) {
          return [=](const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
            return call(*op, in_place, {x, a, b, value});
          };
        },
        "tensor1"_a, "tensor2"_a, py::kw_only(), "value"_a = 1);
  }
  bind_both_forms(
      scopes, "nan_to_num",
      [](bool in_place) {
        return [=](const Tensor& x, double nan, Limit positive, Limit negative) {
          return in_place ? nan_to_num_(x, nan, positive, negative)
                          : nan_to_num(x, nan, positive, negative);
        };
      },
      "nan"_a = 0.0, "posinf"_a = py::none(), "neginf"_a = py::none());
  scopes.function_and_method("round", static_cast<Tensor (*)(const Tensor&, int)>(&round),
                             py::kw_only(), "decimals"_a);
  scopes.method(
      "round_", [](const Tensor& x, int decimals) { return x.copy_(round(x, decimals)); },
      py::kw_only(), "decimals"_a);
  scopes.function_and_method("logit", &logit, "eps"_a = py::none());
  scopes.function_and_method("isclose", &isclose, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
                             "equal_nan"_a = false);
}

void bind_synonyms(Scopes& scopes) {
  for (const auto& [synonym, name] : {std::pair("clip", "clamp"),
                                      {"absolute", "abs"},
                                      {"negative", "neg"},
                                      {"multiply", "mul"},
                                      {"divide", "div"},
                                      {"true_divide", "div"},
                                      {"subtract", "sub"},
                                      {"fix", "trunc"},
                                      {"arcsin", "asin"},
                                      {"arccos", "acos"},
                                      {"arctan", "atan"},
                                      {"arctan2", "atan2"},
                                      {"not_equal", "ne"},
                                      {"less", "lt"},
                                      {"less_equal", "le"},
                                      {"greater", "gt"},
                                      {"greater_equal", "ge"}}) {
    add_synonym(scopes, synonym, name);
  }
}

const Binding kElementwiseBinding([](Scopes& scopes) {
#define MEZZO_NAME(name) #name,
  for (const char* name : {MEZZO_UNARY_OPS(MEZZO_NAME) "relu", "isnan", "isinf", "isfinite"})
    bind_unary(scopes, name);
  for (const char* name : {MEZZO_BINARY_OPS(MEZZO_NAME) "mul"}) bind_binary(scopes, name);
#undef MEZZO_NAME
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
  scopes.function_and_method("square", &square);
  scopes.method("square_", [](const Tensor& x) { return elementwise("square").in_place(x); });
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
  scopes.function(
      "where",
      [](const Tensor& condition) {
        const Tensor places = nonzero(condition.dim() > 0 ? condition : unsqueeze(condition, 0));
        return py::tuple(py::cast(unbind(places, 1)));
      },
      "condition"_a);
  scopes.function_and_method("masked_fill", &masked_fill, "mask"_a, "value"_a);
  scopes.method("masked_fill_", &masked_fill_, "mask"_a, "value"_a);
  bind_with_options(scopes);
  bind_synonyms(scopes);

  scopes.root.def("op_names", [] {
    std::vector<std::string_view> names;
    for (const auto& [name, op] : Op::all()) names.push_back(name);
    return names;
  });
});

}  // namespace
}  // namespace mezzo::python
