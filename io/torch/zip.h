#pragma once

#include <map>

#include "mezzo/io/torch/cursor.h"

/// Zip archives whose entries are not compressed, as `torch.save` writes them.
namespace mezzo::io {

/// Raises FormatError.
class ZipReader {
 public:
  struct Entry {
    uint64_t offset = 0, size = 0;
    uint32_t crc = 0;
    bool is_stored = true;
  };

  explicit ZipReader(Cursor& cursor);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Its size is no more than the file's.
  const Entry& find(const std::string& name) const;
  /// Fills `target`, which has the entry's size, and checks the checksum.
  void read(const std::string& name, std::span<std::byte> target) const;
  std::string read(const std::string& name) const;

 private:
  void read_directory_entry();

  Cursor& cursor_;
  std::map<std::string, Entry> entries_;
};

/// Always writes the 64-bit form, so that small files take the same path as large ones.
class ZipWriter {
 public:
  explicit ZipWriter(const Sink& sink) : sink_(sink) {}

  /// The contents are aligned for readers that map the file. Returns their checksum.
  uint32_t add(const std::string& name, std::span<const std::byte> contents);
  void finish();

 private:
  void write(std::span<const std::byte> bytes);

  const Sink& sink_;
  uint64_t position_ = 0, count_ = 0;
  std::string directory_;
};

}  // namespace mezzo::io
