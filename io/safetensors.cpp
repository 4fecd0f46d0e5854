#include "mezzo/io/safetensors.h"

#include "mezzo/io/json.h"

namespace mezzo::io::safetensors {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, kAllDTypes.size()> kCodes = {
    {{kBool, "BOOL"},
     {kUInt8, "U8"},
     {kInt8, "I8"},
     {kInt16, "I16"},
     {kInt32, "I32"},
     {kInt64, "I64"},
     {kFloat8E4M3, "F8_E4M3"},
     {kFloat8E5M2, "F8_E5M2"},
     {kFloat16, "F16"},
     {kBFloat16, "BF16"},
     {kFloat32, "F32"},
     {kFloat64, "F64"}}};
static_assert(!kCodes.back().second.empty(), "each dtype needs a code");

/// The header, an entry, and its shape.
constexpr size_t kHeaderDepth = 3;

DType dtype_from(const std::string& code) {
  for (const auto& [dtype, known] : kCodes) {
    if (known == code) return dtype;
  }
  fail("Mezzo has no dtype ", code);
}

std::string code_of(DType dtype) {
  return std::string(
      std::ranges::find(kCodes, dtype, &decltype(kCodes)::value_type::first)->second);
}

int64_t count_from(const Value& value) {
  MEZZO_CHECK(value.as<int64_t>() >= 0, "a size or an offset is negative");
  return value.as<int64_t>();
}

Entry parse_entry(const std::string& name, const Value& fields) {
  Entry entry{name, dtype_from(fields["dtype"].as<std::string>())};
  // Sizes of 0 are left out, so that the strides of an empty tensor cannot overflow either.
  int64_t bytes = size_of(entry.dtype);
  for (const Value& size : fields["shape"].as<List>()) {
    entry.shape.push_back(count_from(size));
    MEZZO_CHECK(!__builtin_mul_overflow(bytes, std::max<int64_t>(entry.shape.back(), 1), &bytes),
                "its shape is too large");
  }
  if (entry.shape.contains(0)) bytes = 0;
  const List& offsets = fields["data_offsets"].as<List>();
  MEZZO_CHECK(offsets.size() == 2, "it has ", offsets.size(), " offsets, not 2");
  entry.begin = count_from(offsets[0]);
  entry.end = count_from(offsets[1]);
  MEZZO_CHECK(entry.end - entry.begin == bytes, entry.dtype, ' ', entry.shape, " takes ", bytes,
              " bytes, but its offsets span ", entry.end - entry.begin);
  return entry;
}

}  // namespace

Header parse_header(std::string_view json) {
  Header header;
  const Value root = parse_json(json, kHeaderDepth);
  for (const auto& [key, value] : root.as<Dict>()) {
    const std::string name = text_of(key);
    try {
      if (name != kMetadataKey) {
        header.entries.push_back(parse_entry(name, value));
      } else if (value.get_if<None>() == nullptr) {
        for (const auto& [label, text] : value.as<Dict>())
          header.metadata[text_of(label)] = text.as<std::string>();
      }
    } catch (const Error& error) {
      fail("in '", name, "', ", error.what());
    }
  }
  std::ranges::stable_sort(header.entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : header.entries) {
    MEZZO_CHECK(entry.begin == covered, "the bytes of '", entry.name,
                entry.begin < covered ? "' overlap another tensor's" : "' follow a gap");
    covered = entry.end;
  }
  return header;
}

std::string format_header(const Header& header) {
  Dict root;
  root.emplace_back(kMetadataKey, to_dict(header.metadata));
  for (const Entry& entry : header.entries) {
    root.emplace_back(entry.name, Dict{{"dtype", code_of(entry.dtype)},
                                       {"shape", List(entry.shape.begin(), entry.shape.end())},
                                       {"data_offsets", List{entry.begin, entry.end}}});
  }
  std::string json = to_json(std::move(root));
  json.resize(round_up(std::ssize(json), kLengthBytes), ' ');
  MEZZO_CHECK_AS(ValueError, std::ssize(json) <= kMostHeaderBytes, "names and plain values take ",
                 json.size(), " bytes, but the limit is ", kMostHeaderBytes,
                 "; store long lists as tensors");
  return json;
}

}  // namespace mezzo::io::safetensors
