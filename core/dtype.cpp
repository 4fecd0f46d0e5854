#include "mezzo/core/dtype.h"

#include <atomic>
#include <ostream>

#include "mezzo/core/error.h"

namespace mezzo {
namespace {

std::atomic<DType> dtype_of_reals = kFloat32;

}  // namespace

DType default_dtype() { return dtype_of_reals.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  MEZZO_CHECK_AS(ValueError, is_floating(dtype) && !is_float8(dtype),
                 "set_default_dtype: expected a floating-point dtype of at least 16 bits, but got ",
                 dtype);
  dtype_of_reals = dtype;
}

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace mezzo
