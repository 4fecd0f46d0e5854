#pragma once

#include "mezzo/core/shape.h"

namespace mezzo::nn {

/// The first field of some options, which takes a list but no plain number. Otherwise `{4, 8}`
/// would fill two fields, where a user of libtorch means one shape. Options that do take a plain
/// number have an overload for a list of them beside each use, to the same end.
struct ShapeInBraces : Shape {
  ShapeInBraces(std::initializer_list<int64_t> sizes = {}) : Shape(sizes) {}
  ShapeInBraces(const Shape& shape) : Shape(shape) {}
};

}  // namespace mezzo::nn
