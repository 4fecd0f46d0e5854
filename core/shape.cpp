#include "mezzo/core/shape.h"

#include "mezzo/core/error.h"

namespace mezzo {

Shape Shape::filled(int64_t count, int64_t value) {
  Shape shape;
  for (int64_t i = 0; i < count; ++i) shape.push_back(value);
  return shape;
}

void Shape::insert(int64_t position, int64_t value) {
  MEZZO_CHECK(size_ < kMaxRank, "a tensor can have at most ", kMaxRank, " dimensions");
  for (int64_t i = size_++; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Shape::erase(int64_t position) {
  std::copy(begin() + position + 1, end(), begin() + position);
  --size_;
}

Shape Shape::with(int64_t position, int64_t value) const {
  Shape changed = *this;
  changed[position] = value;
  return changed;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int i = 0; i < shape.size(); ++i) out << (i > 0 ? ", " : "") << shape[i];
  return out << ']';
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  uint64_t stride = 1;  // Unsigned, as the sizes of an empty tensor may overflow harmlessly.
  for (int d = shape.size() - 1; d >= 0; --d) {
    strides[d] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

Shape strides_like(const Shape& shape, const Shape& model) {
  // A dimension that has one element or is broadcast says nothing, and keeps its place.
  Shape places;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && model[d] != 0) places.push_back(d);
  }
  Shape sorted = places;
  std::sort(sorted.begin(), sorted.end(), [&](int64_t a, int64_t b) {
    return std::pair(std::abs(model[a]), b) > std::pair(std::abs(model[b]), a);
  });
  Shape strides = shape;
  int64_t stride = 1;
  for (int place = shape.size() - 1, next = places.size() - 1; place >= 0; --place) {
    const int64_t d = next >= 0 && places[next] == place ? sorted[next--] : place;
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  if (a.empty() || a == b) return b;
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int d = 0; d < shorter.size(); ++d) {
    int64_t& size = result[result.size() - shorter.size() + d];
    MEZZO_CHECK(size == shorter[d] || size == 1 || shorter[d] == 1, op, ": shapes ", a, " and ", b,
                " do not broadcast");
    if (size == 1) size = shorter[d];
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](int64_t source, int64_t target) { return source == target || source == 1; });
}

int wrap_dim(std::string_view op, int64_t dim, int rank) {
  const int limit = std::max(rank, 1);
  MEZZO_CHECK_AS(IndexError, dim >= -limit && dim < limit, op, ": dimension ", dim,
                 " is out of range [", -limit, ", ", limit - 1, "]");
  return static_cast<int>(dim < 0 ? dim + limit : dim);
}

Shape wrap_dims(std::string_view op, const Shape& dims, int rank) {
  Shape wrapped;
  for (int64_t dim : dims) {
    const int d = wrap_dim(op, dim, rank);
    MEZZO_CHECK(!wrapped.contains(d), op, ": dimension ", d, " appears twice in ", dims);
    wrapped.push_back(d);
  }
  return wrapped;
}

}  // namespace mezzo
