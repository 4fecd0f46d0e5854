#include "mezzo/io/checkpoint.h"

#include <charconv>
#include <cstring>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"
#include "mezzo/io/checksum.h"
#include "mezzo/io/json.h"
#include "mezzo/io/safetensors.h"
#include "mezzo/io/structure.h"
#include "mezzo/io/torch/archive.h"

namespace mezzo::io {
namespace {

using namespace safetensors;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr const char* kVersionKey = "mezzo.version";
constexpr const char* kStructureKey = "mezzo.structure";
constexpr const char* kRolesKey = "mezzo.roles";
constexpr const char* kChecksumKey = "mezzo.checksum";

/// The CRC-32 of each tensor's bytes, by name.
using Checksums = std::map<std::string, uint32_t>;

/// Goes by name, so that it holds for a file whose tensors another tool has put in another order.
std::string checksum_of(const Header& header, const Checksums& tensors) {
  uint32_t crc = crc32_of(std::as_bytes(std::span(header.metadata.at(kStructureKey))));
  for (const auto& entry : tensors) crc = crc32_of(std::as_bytes(std::span(&entry.second, 1)), crc);
  return std::to_string(crc);
}

class Reader {
 public:
  explicit Reader(const Source& source) : source_(source) {}

  Value run(const Placement& place, const RoleRestorer& restore_role) {
    const Header header = read_header();
    const std::string* structure = structure_of(header);
    std::map<std::string, Device> devices;
    if (structure != nullptr)
      devices = as_malformed([&] { return devices_of(header, *structure); });
    // One at a time, so that a model on a GPU never has to fit in the host's memory.
    std::map<std::string, Tensor> tensors;
    Checksums checksums;
    const bool is_checked = structure != nullptr && header.metadata.contains(kChecksumKey);
    for (const Entry& entry : header.entries) {
      const Tensor tensor = read_tensor(entry);
      if (is_checked) checksums[entry.name] = crc32_of(bytes_in(tensor));
      tensors[entry.name] = place(tensor, devices[entry.name]);
    }
    if (structure == nullptr) return to_dict(tensors);
    if (is_checked && checksum_of(header, checksums) != header.metadata.at(kChecksumKey))
      refuse("is damaged: its contents do not match the checksum that they were saved with");
    for (const auto& [name, role] : as_malformed([&] { return roles_of(header); })) {
      if (restore_role && tensors.contains(name)) tensors[name] = restore_role(tensors[name], role);
    }
    return decode_structure(*structure,
                            [&](const std::string& name, Device) { return tensors.at(name); });
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<FormatError>("load: ", source_.name, ' ', parts...);
  }

  template <class Work>
  std::invoke_result_t<Work> as_malformed(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      refuse("is malformed or unsupported: ", error.what());
    }
  }

  void need(int64_t bytes, const char* what) const {
    if (bytes > remaining())
      refuse("is truncated: ", bytes, " bytes of ", what, " are needed, but ", remaining(),
             " remain");
  }
  int64_t remaining() const { return source_.size - position_; }

  void read(void* data, int64_t bytes) {
    for (std::span rest(static_cast<std::byte*>(data), bytes); !rest.empty();) {
      const size_t count = source_.read(rest);
      if (count == 0) refuse("was truncated while it was read");
      rest = rest.subspan(count);
    }
    position_ += bytes;
  }

  /// Says what a file is that does not start as safetensors does.
  [[noreturn]] void refuse_foreign(std::string_view start) const {
    const bool binary_pickle = start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
    if (binary_pickle || start.starts_with("(dp") || start.starts_with("(lp") ||
        start.starts_with("}q") || start.starts_with("]q")) {
      refuse("is a pickle, but not one of torch.save's, which are the only ones that Mezzo reads");
    }
    if (start.starts_with("version h")) refuse("is a Git LFS pointer; fetch the file itself");
    refuse("is malformed: it does not start as a safetensors file does");
  }

  Header read_header() {
    if (source_.size == 0) refuse("is empty or truncated");
    // The length, and the brace after it. A length can look like any other format's signature, so
    // those are tried only for what is not safetensors.
    std::array<char, kLengthBytes + 1> start{};
    const int64_t present = std::min(std::ssize(start), source_.size);
    read(start.data(), present);
    uint64_t length = 0;
    std::memcpy(&length, start.data(), kLengthBytes);
    const bool cut_short = present <= kLengthBytes && length <= kMostHeaderBytes;
    if (cut_short) refuse("is truncated: it has only ", present, " bytes");
    if (start.back() != '{' || length == 0) refuse_foreign({start.data(), start.size()});
    if (length > kMostHeaderBytes)
      refuse("is malformed: its header claims ", length, " bytes; the limit is ", kMostHeaderBytes);

    const auto rest = static_cast<int64_t>(length) - 1;
    need(rest, "header");
    std::string json(length, '{');
    read(json.data() + 1, rest);
    Header header = as_malformed([&] { return parse_header(json); });
    check_version(header);
    need(header.data_bytes(), "tensors");
    if (remaining() > header.data_bytes())
      refuse("is malformed: ", remaining() - header.data_bytes(), " bytes follow its last tensor");
    return header;
  }

  void check_version(const Header& header) const {
    const auto found = header.metadata.find(kVersionKey);
    if (found == header.metadata.end()) return;
    const std::string& text = found->second;
    int version = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, version).ptr != end || version < 1)
      refuse("is malformed: its format version is '", text, "'");
    if (version > kFormatVersion) {
      refuse("has format version ", version, ", but this release reads only up to ", kFormatVersion,
             "; upgrade Mezzo");
    }
  }

  /// Null for a file that Mezzo did not write.
  const std::string* structure_of(const Header& header) const {
    const auto found = header.metadata.find(kStructureKey);
    const bool present = found != header.metadata.end();
    if (present != header.metadata.contains(kVersionKey))
      refuse("is malformed: it has only one of ", kVersionKey, " and ", kStructureKey);
    return present ? &found->second : nullptr;
  }

  /// Also checks the whole structure, before any tensor is read.
  static std::map<std::string, Device> devices_of(const Header& header, const std::string& json) {
    std::map<std::string, Device> devices;
    decode_structure(json, [&](const std::string& name, Device device) {
      MEZZO_CHECK(devices.emplace(name, device).second, "the structure uses '", name, "' twice");
      return Tensor();
    });
    for (const Entry& entry : header.entries)
      MEZZO_CHECK(devices.contains(entry.name), "the structure has no place for '", entry.name,
                  "'");
    MEZZO_CHECK(devices.size() == header.entries.size(), "the structure names a missing tensor");
    return devices;
  }

  static std::map<std::string, Role> roles_of(const Header& header) {
    std::map<std::string, Role> roles;
    const auto found = header.metadata.find(kRolesKey);
    if (found == header.metadata.end()) return roles;
    const Value parsed = parse_json(found->second, 2);
    for (const auto& [name, role] : parsed.as<Dict>())
      roles[text_of(name)] = {role["requires_grad"].as<bool>(), role["parameter"].as<bool>()};
    return roles;
  }

  Tensor read_tensor(const Entry& entry) {
    Tensor tensor = empty(entry.shape, entry.dtype);
    const std::span bytes(static_cast<uint8_t*>(tensor.data()), entry.end - entry.begin);
    read(bytes.data(), std::ssize(bytes));
    if (entry.dtype == kBool && std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; }))
      refuse("is malformed: '", entry.name, "' holds a boolean that is neither 0 nor 1");
    return tensor;
  }

  const Source& source_;
  int64_t position_ = 0;
};

/// Raises for whatever cannot be stored, before anything is written.
Header header_for(Structure& structure, const SaveOptions& options) {
  // What could not be loaded must not replace a good file.
  decode_structure(structure.json, [](const std::string&, Device) { return Tensor(); });
  // Wide types first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(structure.tensors, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  // Hugging Face's loaders look for "format".
  Header header{.metadata = {{"format", "pt"},
                             {kVersionKey, std::to_string(kFormatVersion)},
                             {kStructureKey, std::move(structure.json)}}};
  Dict roles;
  for (const auto& [name, x] : structure.tensors) {
    const int64_t begin = header.data_bytes();
    header.entries.push_back(
        {name, x.dtype(), x.shape(), begin, begin + x.numel() * size_of(x.dtype())});
    if (const Role role = options.role_of ? options.role_of(x) : Role(); role != Role()) {
      roles.emplace_back(
          name, Dict{{"requires_grad", role.requires_grad}, {"parameter", role.is_parameter}});
    }
  }
  if (!roles.empty()) header.metadata[kRolesKey] = to_json(roles);
  return header;
}

template <class Work>
std::invoke_result_t<Work> as_bad_value(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail<ValueError>("save: ", error.what());
  }
}

Checksums write_tensors(const Structure& structure, const Sink& sink) {
  Checksums checksums;
  for (const auto& [name, tensor] : structure.tensors) {
    const Tensor host = to_host(tensor);
    if (host.numel() > 0) sink(bytes_in(host));
    checksums[name] = crc32_of(bytes_in(host));
  }
  return checksums;
}

}  // namespace

void save(const Value& value, const Sink& sink, const SaveOptions& options) {
  forbid_skipping("saves a checkpoint");
  Structure structure = as_bad_value([&] { return encode_structure(value); });
  if (options.format == Format::kTorch) {
    torch::save(value, sink, options);
    return;
  }
  Header header = as_bad_value([&] { return header_for(structure, options); });
  // The checksum comes first in the file, and a sink cannot go back, so this takes two passes.
  const Checksums checksums = write_tensors(structure, [](auto) {});
  header.metadata[kChecksumKey] = checksum_of(header, checksums);
  const std::string json = as_bad_value([&] { return format_header(header); });
  const uint64_t length = json.size();
  sink(std::as_bytes(std::span(&length, 1)));
  sink(std::as_bytes(std::span(json)));
  for (const auto& [name, written] : write_tensors(structure, sink)) {
    MEZZO_CHECK(written == checksums.at(name), "save: '", name, "'", kChangedWhileSaved);
  }
}

void save(const Value& value, const std::filesystem::path& path, const SaveOptions& options) {
  write_atomically(path, [&](const Sink& sink) { save(value, sink, options); });
}

Tensor restore_device(const Tensor& tensor, Device saved_on) {
  return saved_on.index < device_count(saved_on.type) ? on_device(tensor, saved_on) : tensor;
}

Value load(const Source& source, const Placement& place, const RoleRestorer& restore_role) {
  forbid_skipping("loads a checkpoint");
  if (source.seek) {
    if (auto value = torch::try_load(source, place, restore_role)) return std::move(*value);
  }
  return Reader(source).run(place, restore_role);
}

Value load(const std::filesystem::path& path, std::optional<Device> map_location) {
  if (!map_location) return load(open_file(path));
  return load(open_file(path),
              [&](const Tensor& tensor, Device) { return on_device(tensor, *map_location); });
}

}  // namespace mezzo::io
