#pragma once

#include <filesystem>
#include <span>

#include "mezzo/core/error.h"

namespace mezzo::io {

/// The system refused to open, read or write a file.
struct FileError : Error {
  FileError(int code, const std::filesystem::path& path);
  /// The value of errno.
  int code;
  std::filesystem::path path;
};

/// Takes all the bytes, or raises.
using Sink = std::function<void(std::span<const std::byte>)>;

/// Bytes to read.
struct Source {
  /// For messages.
  std::string name;
  int64_t size = 0;
  /// Fills a leading part of the buffer and returns its length, which is 0 only at the end.
  std::function<size_t(std::span<std::byte>)> read;
  /// Moves to a distance from the start. Only the files of `torch.save` need it.
  std::function<void(int64_t)> seek;
};

Source open_file(const std::filesystem::path& path);
/// `bytes` must outlive the result.
Source open_memory(std::span<const std::byte> bytes);

/// Replaces a file with what `produce` writes. Whatever fails, even the power, the path holds all
/// of the old contents or all of the new.
void write_atomically(const std::filesystem::path& path,
                      const std::function<void(const Sink&)>& produce);

}  // namespace mezzo::io
