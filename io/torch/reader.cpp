#include <map>

#include "mezzo/io/torch/archive.h"
#include "mezzo/io/torch/nodes.h"
#include "mezzo/io/torch/values.h"
#include "mezzo/io/torch/zip.h"

namespace mezzo::io::torch {
namespace {

/// The number that is the first pickle of an old file.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// `fill` gets the bytes of the new vector.
template <class Fill>
Tensor filled_storage(const StorageInfo& info, uint64_t bytes_in_file, const Fill& fill) {
  const uint64_t bytes = pickle::bytes_for({info.count}, size_of(info.dtype));
  MEZZO_CHECK_AS(io::FormatError, bytes == bytes_in_file, "the storage '", printable(info.key),
                 "' needs ", bytes, " bytes, but has ", bytes_in_file);
  Tensor storage = empty({info.count}, info.dtype);
  const std::span memory(static_cast<std::byte*>(storage.data()), bytes);
  fill(memory);
  // What lies outside a storage's tensors may never have been written.
  if (info.dtype == kBool) {
    for (std::byte& flag : memory) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  return storage;
}

Value load_zip(Cursor& cursor, const Placement& place, const RoleRestorer& restore_role) {
  const ZipReader zip(cursor);
  const auto& entries = zip.entries();
  const std::string any = entries.empty() ? "" : entries.begin()->first;
  const std::string folder = any.substr(0, any.find('/') + 1);
  MEZZO_CHECK_AS(io::FormatError, entries.contains(folder + "data.pkl"),
                 "it is a zip archive of something else");
  MEZZO_CHECK_AS(io::FormatError, !entries.contains(folder + "constants.pkl"),
                 "it is a TorchScript archive, which holds code; save the model's state_dict()");
  MEZZO_CHECK_AS(
      io::FormatError,
      !entries.contains(folder + "byteorder") || zip.read(folder + "byteorder") == "little",
      "it was saved on a big-endian machine");
  const pickle::Graph graph = [&] {
    const std::string text = zip.read(folder + "data.pkl");
    const Source source = open_memory(std::as_bytes(std::span(text)));
    Cursor within(source);
    return pickle::parse(within, check_name);
  }();
  const auto read_storage = [&](const StorageInfo& info) {
    const std::string name = folder + "data/" + info.key;
    return filled_storage(info, zip.find(name).size, [&](auto memory) { zip.read(name, memory); });
  };
  return value_of(graph, cursor.size(), read_storage, place, restore_role);
}

/// The pickles are a magic number, a version, facts of the system, the value, and the keys of its
/// storages. Each of those follows, after its number of elements, and is always little-endian.
Value load_legacy(const Source& source, Cursor& cursor, const Placement& place,
                  const RoleRestorer& restore_role) {
  for (int skipped = 0; skipped < 3; ++skipped) pickle::parse(cursor, check_name);
  const pickle::Graph graph = pickle::parse(cursor, check_name);
  const pickle::Graph keys = pickle::parse(cursor, check_name);

  std::map<std::string, int64_t> element_bytes;
  for (const pickle::Node& node : graph.nodes) {
    if (node.kind != pickle::Node::Kind::kPersistent) continue;
    const StorageInfo info = storage_info(node);
    element_bytes.emplace(info.key, size_of(info.dtype));
  }
  std::map<std::string, std::pair<int64_t, int64_t>> extents;
  for (const pickle::Node* node : pickle::items_in(keys.root)) {
    const auto& key = pickle::plain<std::string>(node);
    const auto count = cursor.number<int64_t>();
    pickle::expect_form(element_bytes.contains(key) && count >= 0);
    const int64_t bytes = pickle::bytes_for({count}, element_bytes[key]);
    extents[key] = {cursor.position(), bytes};
    cursor.skip(bytes);
  }
  const int64_t end = cursor.position();

  const auto read_storage = [&](const StorageInfo& info) {
    const auto found = extents.find(info.key);
    MEZZO_CHECK_AS(io::FormatError, found != extents.end(), "it lacks the storage '",
                   printable(info.key), "'");
    cursor.seek(found->second.first);
    return filled_storage(info, found->second.second, [&](auto memory) { cursor.read(memory); });
  };
  Value value = value_of(graph, cursor.size(), read_storage, place, restore_role);
  source.seek(end);  // Such files can follow each other in one stream.
  return value;
}

}  // namespace

std::optional<Value> try_load(const Source& source, const Placement& place,
                              const RoleRestorer& restore_role) {
  constexpr size_t kTarMagicAt = 257, kMostBeforeMagic = 11, kSafetensorsBraceAt = 8;
  Cursor cursor(source);
  try {
    const std::string start = cursor.bytes(std::min<int64_t>(source.size, kTarMagicAt + 5));
    cursor.seek(0);
    // The length at the start of a safetensors file can look like any signature.
    if (start.size() > kSafetensorsBraceAt && start[kSafetensorsBraceAt] != '{') {
      if (start.starts_with("PK\3\4")) return load_zip(cursor, place, restore_role);
      if (start[0] == '\x80' && start.find(kLegacyMagic) <= kMostBeforeMagic)
        return load_legacy(source, cursor, place, restore_role);
      MEZZO_CHECK_AS(io::FormatError, start.rfind("ustar") != kTarMagicAt,
                     "it is a tar archive, as PyTorch 0.1 wrote; load and save it with PyTorch");
    }
  } catch (const FormatError& error) {
    fail<FormatError>("load: ", source.name,
                      " cannot be read as a file of torch.save: ", error.what());
  }
  source.seek(0);
  return std::nullopt;
}

}  // namespace mezzo::io::torch
