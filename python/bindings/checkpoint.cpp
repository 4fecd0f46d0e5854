#include "mezzo/io/checkpoint.h"

#include "mezzo/autograd/tape.h"
#include "mezzo/io/structure.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using namespace mezzo::io;

/// Turns Python's objects into a Value, and names the place of one that it cannot.
class Converter {
 public:
  explicit Converter(bool keeps_metadata) : keeps_metadata_(keeps_metadata) {}

  Value convert(py::handle object) {
    if (object.is_none()) return {};
    if (is_tensor(object)) return object.cast<Tensor>();
    if (py::isinstance<py::bool_>(object)) return object.cast<bool>();
    if (py::isinstance<py::int_>(object)) return integer(object);
    if (py::isinstance<py::float_>(object)) return object.cast<double>();
    if (py::isinstance<py::str>(object)) return text(object);
    if (py::isinstance<py::list>(object)) return items(object);
    if (py::isinstance<py::tuple>(object)) return Tuple{items(object)};
    if (py::isinstance(object, mapping_)) return entries(object);
    if (py::isinstance(object, numpy_.attr("generic"))) {
      const py::object plain = object.attr("item")();
      if (!py::isinstance(plain, numpy_.attr("generic"))) return convert(plain);
    }
    refuse("is of type ", type_name(object),
           ", but a checkpoint holds only tensors, None, bools, numbers, strings, lists, tuples "
           "and dictionaries",
           py::hasattr(object, "state_dict") ? "; save its state_dict()" : "");
  }

 private:
  static std::string type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    std::string place = "obj";
    for (py::handle key : path_) place += concat('[', std::string(py::repr(key)), ']');
    throw py::type_error(concat("save: ", place, ' ', parts...));
  }

  static Value integer(py::handle object) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return value;
    return BigInt{py::str("{:d}").format(object)};
  }

  std::string text(py::handle object) const {
    Py_ssize_t size = 0;
    if (const char* data = PyUnicode_AsUTF8AndSize(object.ptr(), &size)) return {data, data + size};
    PyErr_Clear();
    refuse("has a string that is not valid Unicode");
  }

  Value child(py::handle key, py::handle object) {
    path_.push_back(key);
    MEZZO_CHECK_AS(ValueError, path_.size() <= kMostNesting, "save: obj[",
                   std::string(py::repr(path_[0])), "] contains itself, or is nested more than ",
                   kMostNesting, " deep");
    Value value = convert(object);
    path_.pop_back();
    return value;
  }

  List items(py::handle sequence) {
    List list;
    for (py::handle item : sequence) list.push_back(child(py::int_(list.size()), item));
    return list;
  }

  Key key_from(py::handle key) {
    if (py::isinstance<py::str>(key)) return text(key);
    if (py::isinstance<py::int_>(key) || py::isinstance(key, numpy_.attr("integer"))) {
      const Value index = convert(key);
      if (index.get_if<int64_t>() != nullptr) return index.as<int64_t>();
    }
    refuse("has the key ", std::string(py::repr(key)), ", but keys are strings or 64-bit integers");
  }

  Value entries(py::handle mapping) {
    Dict dict;
    for (py::handle key : mapping) {
      Key converted = key_from(key);
      dict.emplace_back(std::move(converted), child(key, py::object(mapping[key])));
    }
    Value value = std::move(dict);
    if (keeps_metadata_ && PyODict_Check(mapping.ptr()) != 0) {
      const py::str name("_metadata");
      value.set_metadata(child(name, py::getattr(mapping, name, py::none())));
    }
    return value;
  }

  bool keeps_metadata_;
  py::object numpy_ = py::module_::import("numpy");
  py::object mapping_ = py::module_::import("collections.abc").attr("Mapping");
  std::vector<py::handle> path_;
};

/// `rebuild` makes an Object of its type and its fields.
py::object object_from(const Value& value, const py::object& rebuild) {
  const auto list_of = [&](const List& items) {
    py::list list;
    for (const Value& item : items) list.append(object_from(item, rebuild));
    return list;
  };
  if (const auto* flag = value.get_if<bool>()) return py::bool_(*flag);
  if (const auto* integer = value.get_if<int64_t>()) return py::int_(*integer);
  if (const auto* big = value.get_if<BigInt>()) return py::int_(py::str(big->digits));
  if (const auto* number = value.get_if<double>()) return py::float_(*number);
  if (const auto* text = value.get_if<std::string>()) return py::str(*text);
  if (const auto* bytes = value.get_if<Bytes>()) return py::bytes(bytes->data);
  if (const auto* tensor = value.get_if<Tensor>()) return py::cast(*tensor);
  const auto ordered_if_marked = [&](const py::object& dict) -> py::object {
    if (value.metadata() == nullptr) return dict;
    return rebuild("collections.OrderedDict",
                   py::make_tuple(dict, object_from(*value.metadata(), rebuild)));
  };
  if (const auto* object = value.get_if<Object>())
    return ordered_if_marked(rebuild(object->type, list_of(object->fields)));
  if (value.get_if<None>() != nullptr) return py::none();
  if (const auto* entries = value.get_if<Dict>()) {
    py::dict dict;
    for (const auto& [key, item] : *entries) dict[py::cast(key)] = object_from(item, rebuild);
    return ordered_if_marked(dict);
  }
  const py::list list = list_of(value.items());
  return value.get_if<Tuple>() != nullptr ? py::object(py::tuple(list)) : py::object(list);
}

/// Results, such as a loss, come back as plain tensors: their history is not saved.
Role role_of(const Tensor& tensor) {
  return {tensor.requires_grad() && is_leaf(tensor), tensor.impl().is_parameter};
}

Tensor with_role(const Tensor& tensor, Role role) {
  const Tensor fresh = tensor.detach();
  fresh.requires_grad_(role.requires_grad);
  fresh.impl().is_parameter = role.is_parameter;
  return fresh;
}

/// `target` is an encoded path, or a function that writes all the bytes that it is given.
void save_object(const py::object& object, const py::object& target, bool for_torch) {
  const Value value = Converter(for_torch).convert(object);
  const SaveOptions options{for_torch ? Format::kTorch : Format::kSafetensors, role_of};
  if (py::isinstance<py::bytes>(target)) {
    const std::filesystem::path path = target.cast<std::string>();
    const py::gil_scoped_release unlocked;
    save(value, path, options);
    return;
  }
  save(
      value,
      [&](std::span<const std::byte> bytes) {
        target(py::bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
      },
      options);
}

/// The rest of a binary file that can seek. Knowing its size, a reader can refuse false claims
/// before it allocates for them.
Source open_file_object(const py::object& file) {
  const auto start = file.attr("tell")().cast<int64_t>();
  const auto seek = [file, start](int64_t position) { file.attr("seek")(start + position); };
  const auto read = [file](std::span<std::byte> buffer) {
    const py::bytes chunk = file.attr("read")(buffer.size());
    return open_memory(std::as_bytes(std::span(std::string_view(chunk)))).read(buffer);
  };
  file.attr("seek")(0, SEEK_END);
  const int64_t size = std::max<int64_t>(file.attr("tell")().cast<int64_t>() - start, 0);
  seek(0);
  return {"the file", size, read, seek};
}

/// `origin` is an encoded path, or a file.
py::object load_object(const py::object& origin, const py::object& place,
                       const py::object& rebuild) {
  const Source source = py::isinstance<py::bytes>(origin) ? open_file(origin.cast<std::string>())
                                                          : open_file_object(origin);
  const auto placement = [&](const Tensor& tensor, Device saved_on) {
    const py::object placed = place(tensor, concat(saved_on));
    return placed.is_none() ? restore_device(tensor, saved_on) : placed.cast<Tensor>();
  };
  return object_from(load(source, placement, with_role), rebuild);
}

const Binding kCheckpointBinding([](Scopes& scopes) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const FileError& error) {
      errno = error.code;
      PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path.c_str());
    }
  });
  scopes.root.def("save", &save_object);
  scopes.root.def("load", &load_object);
});

}  // namespace
}  // namespace mezzo::python
