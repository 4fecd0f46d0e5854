#pragma once

#include <map>

#include "mezzo/io/value.h"

/// The header of a safetensors file: eight bytes of length, then JSON. The tensors' bytes follow.
namespace mezzo::io::safetensors {

inline constexpr int64_t kLengthBytes = 8;
/// The limit of the reference implementation.
inline constexpr int64_t kMostHeaderBytes = 100'000'000;
inline constexpr const char* kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  /// In bytes, from the end of the header.
  int64_t begin = 0, end = 0;
};

struct Header {
  /// In the order of their bytes, which they cover without gaps or overlaps.
  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;

  int64_t data_bytes() const { return entries.empty() ? 0 : entries.back().end; }
};

/// Raises unless all that the header claims is consistent.
Header parse_header(std::string_view json);
/// Padded, so that the data starts on a multiple of eight bytes.
std::string format_header(const Header& header);

}  // namespace mezzo::io::safetensors
