#pragma once

#include "mezzo/python/bindings/casters.h"

namespace mezzo::python {

/// Python's `device`, which remembers whether an index was written.
struct DeviceObject {
  Device value;
  bool has_index;

  static DeviceObject parse(const py::object& type, std::optional<int> index);
  std::string text() const {
    return has_index ? concat(name_of(value.type), ':', value.index)
                     : std::string(name_of(value.type));
  }
};

}  // namespace mezzo::python
