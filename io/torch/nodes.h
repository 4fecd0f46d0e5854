#pragma once

#include "mezzo/io/torch/pickle.h"

/// Reading the arguments of a pickle's calls. Whatever is not as expected raises FormatError.
namespace mezzo::io::pickle {

inline void expect_form(bool condition) {
  MEZZO_CHECK_AS(io::FormatError, condition, "a value is not in the form that Python writes");
}

template <class T>
const T& plain(const Node* node) {
  expect_form(node->kind == Node::Kind::kPlain && node->value.get_if<T>() != nullptr);
  return node->value.as<T>();
}

inline bool is_none(const Node* node) {
  return node->kind == Node::Kind::kPlain && node->value.get_if<None>() != nullptr;
}

inline int64_t count_in(const Node* node) {
  MEZZO_CHECK_AS(io::FormatError, plain<int64_t>(node) >= 0, "a size or an offset is negative");
  return plain<int64_t>(node);
}

/// Of a name or a call.
inline const std::string& name_in(const Node* node, Node::Kind kind = Node::Kind::kName) {
  expect_form(node->kind == kind);
  return node->value.as<std::string>();
}

/// Of a list or a tuple that has at least so many.
inline const std::vector<const Node*>& items_in(const Node* node, size_t least = 0) {
  expect_form(node != nullptr &&
              (node->kind == Node::Kind::kTuple || node->kind == Node::Kind::kList) &&
              node->items.size() >= least);
  return node->items;
}

inline Shape shape_in(const Node* node) {
  // Old files have a torch.Size here.
  if (node->kind == Node::Kind::kCall && name_in(node, Node::Kind::kCall) == "torch.Size")
    node = items_in(node->arguments, 1)[0];
  MEZZO_CHECK_AS(io::FormatError, items_in(node).size() <= kMaxRank, "a shape has more than ",
                 kMaxRank, " dimensions");
  Shape shape;
  for (const Node* size : node->items) shape.push_back(count_in(size));
  return shape;
}

/// Sizes of 0 are left out of the check, so that the strides of an empty array cannot overflow.
inline int64_t bytes_for(const Shape& shape, int64_t item_bytes) {
  for (const int64_t size : shape) {
    MEZZO_CHECK_AS(io::FormatError,
                   !__builtin_mul_overflow(item_bytes, std::max<int64_t>(size, 1), &item_bytes),
                   "the shape ", shape, " is too large");
  }
  return shape.contains(0) ? 0 : item_bytes;
}

}  // namespace mezzo::io::pickle
