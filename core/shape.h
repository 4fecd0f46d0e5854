#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string_view>
#include <vector>

namespace mezzo {

inline constexpr int kMaxRank = 12;

/// Sizes, strides or a list of dimensions. Held inline, so that making a view allocates once.
class Shape {
 public:
  using value_type = int64_t;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  /// A plain number is a list of one, as in `x.sum(1)` and `.kernel_size = 3`.
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  Shape(Number value) : values_{static_cast<int64_t>(value)}, size_(1) {}
  template <std::same_as<std::vector<int64_t>> Vector>
  Shape(const Vector& values) : Shape(values.begin(), values.end()) {}
  static Shape filled(int64_t count, int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return begin() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return begin() + size_; }
  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t front() const { return values_[0]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  bool contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }
  std::vector<int64_t> vec() const { return {begin(), end()}; }

  void push_back(int64_t value) { insert(size_, value); }
  void insert(int64_t position, int64_t value);
  void erase(int64_t position);
  /// A copy in which one entry differs.
  Shape with(int64_t position, int64_t value) const;

  int64_t numel() const {
    int64_t count = 1;
    for (int64_t size : *this) count *= size;
    return count;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

Shape contiguous_strides(const Shape& shape);
/// Dense strides for `shape` that order its dimensions in memory as `model` does.
Shape strides_like(const Shape& shape, const Shape& model);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// Resolves a negative dimension. A scalar accepts 0 and -1, as in PyTorch.
int wrap_dim(std::string_view op, int64_t dim, int rank);
/// Resolves each of `dims` and refuses repeats.
Shape wrap_dims(std::string_view op, const Shape& dims, int rank);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace mezzo
