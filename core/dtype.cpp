#include "mezzo/core/dtype.h"

#include <ostream>

namespace mezzo {

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, kAllDTypes.size()> kNames = {
      "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<size_t>(dtype)];
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace mezzo
