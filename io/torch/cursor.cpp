#include "mezzo/io/torch/cursor.h"

#include <algorithm>

namespace mezzo::io {

void Cursor::need(uint64_t bytes) const {
  MEZZO_CHECK_AS(io::FormatError, bytes <= static_cast<uint64_t>(size() - position_),
                 "it is truncated: ", bytes, " bytes are needed, but ", size() - position_,
                 " remain");
}

void Cursor::seek(uint64_t position) {
  position_ = 0;
  skip(position);
}

void Cursor::skip(uint64_t bytes) {
  need(bytes);
  position_ += static_cast<int64_t>(bytes);
}

void Cursor::read_from_source(std::span<std::byte> target) const {
  source_.seek(position_);
  while (!target.empty()) {
    const size_t count = source_.read(target);
    MEZZO_CHECK_AS(io::FormatError, count > 0, "it was truncated while it was read");
    target = target.subspan(count);
  }
}

void Cursor::read(std::span<std::byte> target) {
  constexpr int64_t kBufferBytes = 1 << 14;
  need(target.size());
  const int64_t count = std::ssize(target);
  if (count >= kBufferBytes) {
    read_from_source(target);
  } else {
    if (position_ < buffer_start_ || position_ + count > buffer_start_ + std::ssize(buffer_)) {
      buffer_.resize(std::min(kBufferBytes, size() - position_));
      buffer_start_ = position_;
      read_from_source(buffer_);
    }
    std::copy_n(buffer_.begin() + (position_ - buffer_start_), count, target.begin());
  }
  position_ += count;
}

std::string Cursor::bytes(uint64_t count) {
  need(count);
  std::string text(count, '\0');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

std::string printable(std::string_view name) {
  constexpr size_t kMostCharacters = 120;
  std::string text(name.substr(0, kMostCharacters));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

}  // namespace mezzo::io
