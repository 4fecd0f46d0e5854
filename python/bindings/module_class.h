#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// A constructor argument of a module, which is a field of its options struct.
struct Field {
  const char* name;
  bool required;
  /// For the signature.
  std::string type;
  std::function<py::object(const void* options)> get;
  std::function<void(void* options, py::handle value)> set;
};

/// The field keeps the default that the options struct gives it, unless it is `required`.
template <class Options, class T>
Field field(const char* name, T Options::* member, bool required = false) {
  return {name, required, py::detail::make_caster<T>::name.text,
          [member](const void* options) {
            return py::cast(static_cast<const Options*>(options)->*member);
          },
          [member](void* options, py::handle value) {
            static_cast<Options*>(options)->*member = value.cast<T>();
          }};
}

template <class Options, class T>
Field required(const char* name, T Options::* member) {
  return field(name, member, true);
}

/// The constructor arguments of one class, in order.
class Constructor {
 public:
  Constructor(const char* name, std::vector<Field> fields)
      : name_(name), fields_(std::move(fields)) {}

  void parse(void* options, const py::args& arguments, const py::kwargs& keywords) const;
  void set(void* options, const std::string& name, py::handle value) const;
  py::dict values(const void* options) const;
  /// For each argument: its name, its type, whether it is required, and its default.
  py::list signature(const void* defaults) const;

 private:
  const char* name_;
  std::vector<Field> fields_;
};

/// A result of `forward` for Python, in which a struct of tensors becomes a tuple.
template <class T>
py::object result_for_python(const T& result) {
  const auto as_tuple = [](const auto&... parts) -> py::object {
    return py::make_tuple(result_for_python(parts)...);
  };
  if constexpr (nn::HasTensors<T>) {
    return std::apply(as_tuple, T(result).tensors());
  } else if constexpr (nn::TwoTensors<T> && !std::ranges::range<T>) {
    const auto& [first, second] = result;
    return as_tuple(first, second);
  } else if constexpr (!std::ranges::range<T> && requires { std::tuple_size<T>::value; }) {
    return std::apply(as_tuple, result);
  } else {
    return py::cast(result);
  }
}

/// Binds each way of calling `forward` with up to six tensors, where all but the first may be None.
template <class Class, class... Optional>
void bind_tensor_forwards(Class& core) {
  using M = typename Class::type;
  if constexpr (requires(M& m, const Tensor& x) {
                  result_for_python(m.forward(x, std::declval<Optional>().value_or(x)...));
                }) {
    core.def("forward", [](M& self, const Tensor& first, const Optional&... rest) {
      return result_for_python(self.forward(first, or_undefined(rest)...));
    });
  }
  if constexpr (sizeof...(Optional) < 5)
    bind_tensor_forwards<Class, OptionalTensor, Optional...>(core);
}

/// Binds the one `forward` of a class, with arguments of any types that pybind11 converts.
template <class Class, class Result, class... Arguments>
void bind_sole_forward(Class& core, std::type_identity<Result(Arguments...)> /*signature*/) {
  core.def("forward", [](typename Class::type& self, Arguments... arguments) -> py::object {
    if constexpr (std::is_void_v<Result>) {
      self.forward(std::forward<Arguments>(arguments)...);
      return py::none();
    } else {
      return result_for_python(self.forward(std::forward<Arguments>(arguments)...));
    }
  });
}
template <class Result, class M, class... Arguments>
std::type_identity<Result(Arguments...)> signature_of(Result (M::*)(Arguments...));
template <class Result, class M, class... Arguments>
std::type_identity<Result(Arguments...)> signature_of(Result (M::*)(Arguments...) const);

/// Binds `forward`, and puts the finished class in the place of `core`.
template <class Class>
Class finish_module(Class core, const py::module_& scope, const char* name, const char* doc) {
  using M = typename Class::type;
  if constexpr (std::is_base_of_v<nn::Layer, M>) {
    core.def(
        "forward",
        [](M& self, const Tensor& x) { return static_cast<nn::Layer&>(self).forward(x); },
        "input"_a);
  } else {
    bind_tensor_forwards(core);
    if constexpr (requires { signature_of(&M::forward); })
      bind_sole_forward(core, decltype(signature_of(&M::forward))());
  }
  scope.attr(name) = py::module_::import("mezzo.nn._native").attr("class_for")(core, name, doc);
  return core;
}

template <class M, class Base>
auto core_class(const py::module_& scope, const char* name) {
  using Bound =
      std::conditional_t<std::is_same_v<Base, nn::Module> && std::is_base_of_v<nn::Layer, M>,
                         nn::Layer, Base>;
  return py::class_<M, Bound, std::shared_ptr<M>>(scope, name);
}

/// The C++ half of a class that mezzo/nn/_native.py completes, for a module that is made from, and
/// keeps, an `options` struct.
template <class M, class Base = nn::Module>
auto bind_core(const py::module_& scope, const char* name, std::vector<Field> fields) {
  using Options = decltype(M::options);
  const auto constructor = std::make_shared<Constructor>(name, std::move(fields));
  auto core = core_class<M, Base>(scope, name);
  core.def(py::init([constructor](const py::args& arguments, const py::kwargs& keywords) {
    std::remove_const_t<Options> options{};
    constructor->parse(&options, arguments, keywords);
    return std::make_shared<M>(options);
  }));
  core.def_static("_signature", [constructor] {
    const Options defaults{};
    return constructor->signature(&defaults);
  });
  core.def("_options", [constructor](const M& self) { return constructor->values(&self.options); });
  if constexpr (!std::is_const_v<Options>) {
    core.def("_set_option", [constructor](M& self, const std::string& option, py::handle value) {
      constructor->set(&self.options, option, value);
    });
  }
  return core;
}

/// Makes an `nn.Module` subclass of a module that is made from, and keeps, an `options` struct. The
/// fields become the constructor's arguments, attributes and the module's printed form. Methods
/// that are defined on the result become the class's too.
template <class M, class Base = nn::Module>
auto bind_module(const py::module_& scope, const char* name, const char* doc,
                 std::vector<Field> fields) {
  // It binds the base classes.
  py::module_::import("mezzo");
  return finish_module(bind_core<M, Base>(scope, name, std::move(fields)), scope, name, doc);
}

/// The same for any other module. `constructor` and `extra` are as for pybind11's `def`:
/// `bind_module<Pool>(module, "Pool", "...", py::init<int64_t>(), "width"_a)`.
template <class M, class Base = nn::Module, class Init, class... Extra>
  requires(!std::is_same_v<Init, std::vector<Field>>)
auto bind_module(const py::module_& scope, const char* name, const char* doc, Init constructor,
                 const Extra&... extra) {
  py::module_::import("mezzo");
  auto core = core_class<M, Base>(scope, name);
  core.def(std::move(constructor), extra...);
  return finish_module(core, scope, name, doc);
}

}  // namespace mezzo::python
