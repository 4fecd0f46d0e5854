#pragma once

#include <bit>

#include "mezzo/io/checkpoint.h"

namespace mezzo::io {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

/// Reads a source that can seek. Every length is checked against what is left before anything is
/// allocated for it, and a shortfall raises FormatError.
class Cursor {
 public:
  explicit Cursor(const Source& source) : source_(source) {}

  int64_t size() const { return source_.size; }
  int64_t position() const { return position_; }
  void seek(uint64_t position);
  void skip(uint64_t bytes);

  void read(std::span<std::byte> target);
  std::string bytes(uint64_t count);
  template <class T>
  T number() {
    T value{};
    read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  void need(uint64_t bytes) const;
  void read_from_source(std::span<std::byte> target) const;

  const Source& source_;
  int64_t position_ = 0, buffer_start_ = 0;
  std::vector<std::byte> buffer_;
};

/// Appends a number's bytes.
template <class T>
void put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

/// A name from a file, short and in ASCII, for a message.
std::string printable(std::string_view name);

}  // namespace mezzo::io
