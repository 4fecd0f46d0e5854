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

/// The constructor arguments of one class, in PyTorch's order.
class Constructor {
 public:
  Constructor(const char* name, std::vector<Field> fields)
      : name_(name), fields_(std::move(fields)) {}

  void parse(void* options, const py::args& arguments, const py::kwargs& keywords) const;
  /// Applies the `device` and `dtype` arguments, which every class takes.
  static void place(nn::Module& module, const py::kwargs& keywords);

  py::dict values(const void* options) const;
  /// Sets an option of a module that exists already.
  void change(void* options, const std::string& name, py::handle value) const;
  std::string signature(const void* defaults) const;

 private:
  void set(void* options, const std::string& name, py::handle value) const;

  const char* name_;
  std::vector<Field> fields_;
};

/// Binds a module that is made from, and keeps, an `options` struct. Its fields become the
/// constructor's arguments, attributes and the module's printed form.
template <class M, class Base = nn::Layer>
auto bind_module(const py::module_& scope, const char* name, const char* doc,
                 std::vector<Field> fields) {
  using Options = decltype(M::options);
  const auto constructor = std::make_shared<Constructor>(name, std::move(fields));
  py::class_<M, Base, std::shared_ptr<M>> bound(scope, name, doc);
  bound.def("_options",
            [constructor](const M& self) { return constructor->values(&self.options); });
  bound.def("_set_option",
            [constructor](M& self, const std::string& option, const py::object& value) {
              constructor->change(&self.options, option, value);
            });

  py::options written_by_hand;
  written_by_hand.disable_function_signatures();
  const Options defaults{};
  bound.def(py::init([constructor](const py::args& arguments, const py::kwargs& keywords) {
              Options options{};
              constructor->parse(&options, arguments, keywords);
              auto made = std::make_shared<M>(options);
              Constructor::place(*made, keywords);
              return made;
            }),
            constructor->signature(&defaults).c_str());
  return bound;
}

}  // namespace mezzo::python
