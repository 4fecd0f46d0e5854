#include "mezzo/io/torch/zip.h"

#include <algorithm>

#include "mezzo/io/checksum.h"

namespace mezzo::io {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4", kDirectoryEntry = "PK\1\2", kEnd = "PK\5\6",
                           kEnd64 = "PK\6\6", kEnd64Locator = "PK\6\7";
constexpr int64_t kEndBytes = 22, kLocatorBytes = 20, kMostCommentBytes = 65535;
/// In a field of 32 bits: the number is in the entry's zip64 record.
constexpr uint32_t kInZip64 = 0xffffffff;
constexpr uint16_t kZip64Tag = 1, kZip64Version = 45;

void expect(Cursor& cursor, std::string_view signature) {
  MEZZO_CHECK_AS(io::FormatError, cursor.bytes(signature.size()) == signature,
                 "its zip directory is damaged");
}

/// Moves to the directory, and gives the number of its entries.
uint64_t seek_directory(Cursor& cursor) {
  const int64_t start = std::max<int64_t>(cursor.size() - kEndBytes - kMostCommentBytes, 0);
  cursor.seek(start);
  const std::string tail =
      cursor.bytes(std::max<int64_t>(cursor.size() - start - kEndBytes + 4, 0));
  const size_t found = tail.rfind(kEnd);
  MEZZO_CHECK_AS(io::FormatError, found != std::string::npos,
                 "it is truncated: its zip directory is missing");
  const bool is_zip64 =
      found >= kLocatorBytes && tail.compare(found - kLocatorBytes, 4, kEnd64Locator) == 0;
  if (!is_zip64) {
    cursor.seek(start + found + 10);
    const auto count = cursor.number<uint16_t>();
    cursor.skip(4);
    cursor.seek(cursor.number<uint32_t>());
    return count;
  }
  cursor.seek(start + found - kLocatorBytes + 8);
  cursor.seek(cursor.number<uint64_t>());
  expect(cursor, kEnd64);
  cursor.skip(28);
  const auto count = cursor.number<uint64_t>();
  cursor.skip(8);
  cursor.seek(cursor.number<uint64_t>());
  return count;
}

/// What a local header and a directory entry have in common, up to the length of the name.
std::string shared_fields(const std::string& name, uint32_t crc) {
  constexpr uint16_t kFirstOf1980 = 0x21;
  std::string out;
  // After the version: no flags, no compression, and midnight.
  for (const int field : {int{kZip64Version}, 0, 0, 0, int{kFirstOf1980}})
    put<uint16_t>(out, field);
  for (const uint32_t field : {crc, kInZip64, kInZip64}) put(out, field);
  put<uint16_t>(out, name.size());
  return out;
}

std::string zip64_record(std::initializer_list<uint64_t> numbers) {
  std::string out;
  put(out, kZip64Tag);
  put<uint16_t>(out, 8 * numbers.size());
  for (const uint64_t number : numbers) put(out, number);
  return out;
}

}  // namespace

ZipReader::ZipReader(Cursor& cursor) : cursor_(cursor) {
  for (uint64_t left = seek_directory(cursor); left > 0; --left) read_directory_entry();
  // Entries that overlap could make a small file fill any memory.
  uint64_t room = cursor.size();
  for (const auto& [name, entry] : entries_) {
    if (!entry.is_stored) continue;
    MEZZO_CHECK_AS(io::FormatError, entry.size <= room, "its entries claim more than its size");
    room -= entry.size;
  }
}

void ZipReader::read_directory_entry() {
  expect(cursor_, kDirectoryEntry);
  cursor_.skip(4);
  const bool is_encrypted = (cursor_.number<uint16_t>() & 1) != 0;
  Entry entry{.is_stored = cursor_.number<uint16_t>() == 0 && !is_encrypted};
  cursor_.skip(4);
  entry.crc = cursor_.number<uint32_t>();
  uint64_t packed_size = cursor_.number<uint32_t>();
  entry.size = cursor_.number<uint32_t>();
  const auto [name_bytes, extra_bytes, comment_bytes] = cursor_.number<std::array<uint16_t, 3>>();
  cursor_.skip(8);
  entry.offset = cursor_.number<uint32_t>();
  const std::string name = cursor_.bytes(name_bytes);
  const int64_t end = cursor_.position() + extra_bytes;
  while (cursor_.position() + 4 <= end) {
    const auto [tag, length] = cursor_.number<std::array<uint16_t, 2>>();
    const int64_t next = cursor_.position() + length;
    for (uint64_t* field : {&entry.size, &packed_size, &entry.offset}) {
      if (tag == kZip64Tag && *field == kInZip64) *field = cursor_.number<uint64_t>();
    }
    cursor_.seek(next);
  }
  cursor_.seek(end + comment_bytes);
  MEZZO_CHECK_AS(io::FormatError, entries_.emplace(name, entry).second, "it has '", printable(name),
                 "' twice");
}

const ZipReader::Entry& ZipReader::find(const std::string& name) const {
  const auto found = entries_.find(name);
  MEZZO_CHECK_AS(io::FormatError, found != entries_.end(), "it lacks '", printable(name), "'");
  MEZZO_CHECK_AS(io::FormatError, found->second.is_stored, "'", printable(name),
                 "' is compressed or encrypted, which torch.save never does");
  return found->second;
}

void ZipReader::read(const std::string& name, std::span<std::byte> target) const {
  const Entry& entry = find(name);
  cursor_.seek(entry.offset);
  expect(cursor_, kLocalHeader);
  cursor_.skip(22);
  const auto [name_bytes, extra_bytes] = cursor_.number<std::array<uint16_t, 2>>();
  cursor_.skip(name_bytes + extra_bytes);
  cursor_.read(target);
  // PyTorch can be told to write 0 in place of a checksum.
  MEZZO_CHECK_AS(io::FormatError, entry.crc == 0 || entry.crc == crc32_of(target),
                 "it is damaged: '", printable(name), "' does not match its checksum");
}

std::string ZipReader::read(const std::string& name) const {
  std::string contents(find(name).size, '\0');
  read(name, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void ZipWriter::write(std::span<const std::byte> bytes) {
  if (!bytes.empty()) sink_(bytes);
  position_ += bytes.size();
}

uint32_t ZipWriter::add(const std::string& name, std::span<const std::byte> contents) {
  constexpr uint64_t kAlignment = 64;
  const uint32_t crc = crc32_of(contents);
  const std::string shared = shared_fields(name, crc);

  const std::string place = zip64_record({contents.size(), contents.size(), position_});
  directory_ += kDirectoryEntry;
  put(directory_, kZip64Version);
  directory_ += shared;
  put<uint16_t>(directory_, place.size());
  directory_.append(10, '\0');  // No comment, the first disk, and no attributes.
  put(directory_, kInZip64);
  directory_ += name + place;
  ++count_;

  std::string header = std::string(kLocalHeader) + shared;
  // "FB" is PyTorch's tag for padding.
  std::string extra = zip64_record({contents.size(), contents.size()}) + "FB";
  const uint64_t unpadded = position_ + header.size() + 2 + name.size() + extra.size() + 2;
  const uint64_t padding = (kAlignment - unpadded % kAlignment) % kAlignment;
  put<uint16_t>(extra, padding);
  extra.append(padding, '\0');
  put<uint16_t>(header, extra.size());
  header += name + extra;
  write(std::as_bytes(std::span(header)));
  write(contents);
  return crc;
}

void ZipWriter::finish() {
  constexpr uint64_t kRestOfEnd64 = 44;
  std::string out = directory_;
  out += kEnd64;
  put(out, kRestOfEnd64);
  put(out, std::array{kZip64Version, kZip64Version});
  out.append(8, '\0');  // There is one disk, as below.
  put(out, std::array<uint64_t, 4>{count_, count_, directory_.size(), position_});
  out += kEnd64Locator;
  put<uint32_t>(out, 0);
  put<uint64_t>(out, position_ + directory_.size());
  put<uint32_t>(out, 1);
  out += kEnd;
  // Every count and offset is in the zip64 record, and there is no comment.
  out.append(4, '\0').append(12, '\xff').append(2, '\0');
  write(std::as_bytes(std::span(out)));
}

}  // namespace mezzo::io
