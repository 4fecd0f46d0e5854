#pragma once

#include "mezzo/io/value.h"

/// JSON as Values: no tensors, tuples, integer keys, infinities or NaNs.
namespace mezzo::io {

/// Bounds the memory that a short text can claim.
inline constexpr int64_t kMostJsonValues = 10'000'000;

/// Raises for bad syntax, a repeated key, too many values, or nesting beyond `max_depth`.
Value parse_json(std::string_view text, size_t max_depth);
/// Raises for a string that is not UTF-8.
std::string to_json(const Value& value);

void check_keys_differ(const Dict& dict);

}  // namespace mezzo::io
