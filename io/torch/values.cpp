#include "mezzo/io/torch/values.h"

#include <map>
#include <regex>
#include <set>

#include "mezzo/io/json.h"
#include "mezzo/io/structure.h"
#include "mezzo/io/torch/nodes.h"

namespace mezzo::io::torch {
namespace {

using pickle::bytes_for, pickle::count_in, pickle::expect_form, pickle::is_none, pickle::items_in,
    pickle::name_in, pickle::Node, pickle::plain, pickle::shape_in;
using Nodes = std::vector<const Node*>;

/// A stride of 0 lets one element stand for any number of them.
constexpr int64_t kMostRepeatedElements = int64_t{1} << 32;

std::optional<DType> dtype_where(const std::string& name, std::string (*spelling)(DType)) {
  const auto* found = std::ranges::find(kAllDTypes, name, spelling);
  return found == kAllDTypes.end() ? std::nullopt : std::optional(*found);
}

/// Devices that Mezzo does not have, such as "mps", count as the CPU.
Device device_from(const std::string& location) {
  try {
    return Device::parse(location);
  } catch (const Error&) {
    return kCPU;
  }
}

/// Python's bytes, from the text that protocol 2 writes for them: one character for each.
std::string latin1_of(const std::string& utf8) {
  std::string bytes;
  for (size_t i = 0; i < utf8.size(); ++i) {
    auto byte = static_cast<uint8_t>(utf8[i]);
    if (byte >= 0x80) {
      expect_form((byte == 0xc2 || byte == 0xc3) && ++i < utf8.size());
      byte = byte << 6 | (utf8[i] & 0x3f);
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

struct ArrayType {
  /// As NumPy spells it, such as "<f4".
  std::string text;
  int64_t bytes;
};

ArrayType array_type_of(const Node* node) {
  expect_form(name_in(node, Node::Kind::kCall) == "numpy.dtype");
  const std::string& code = plain<std::string>(items_in(node->arguments, 1)[0]);
  const std::string& order = plain<std::string>(items_in(node->state, 2)[1]);
  static const std::regex kPlainType("[<>|=](b1|[iu][1248]|f[248]|c8|c16|[SU][0-9]{1,7})");
  MEZZO_CHECK_AS(io::FormatError,
                 order.size() + code.size() < 16 && std::regex_match(order + code, kPlainType),
                 "it has a NumPy array of '", printable(code), "', and not of numbers or text");
  return {order + code, std::stoll(code.substr(1)) * (code[0] == 'U' ? 4 : 1)};
}

class Decoder {
 public:
  Decoder(const pickle::Graph& graph, int64_t file_size, const StorageReader& read_storage,
          const Placement& place, const RoleRestorer& restore_role)
      : read_storage_(read_storage),
        place_(place),
        restore_role_(restore_role),
        values_left_(std::min(kMostJsonValues, 1000 * (graph.opcodes + 1))),
        bytes_left_(std::min(int64_t{100'000'000}, 1000 * file_size) + 4 * file_size) {}

  Value decode(const Node* node, int depth) {
    MEZZO_CHECK_AS(io::FormatError, depth <= kMostNesting, "a value contains itself, or is nested ",
                   "more than ", kMostNesting, " deep");
    MEZZO_CHECK_AS(io::FormatError, --values_left_ >= 0, "it expands to too many values");
    switch (node->kind) {
      case Node::Kind::kPlain:
        if (const auto* text = node->value.get_if<std::string>()) spend(*text);
        if (const auto* big = node->value.get_if<BigInt>()) spend(big->digits);
        if (const auto* bytes = node->value.get_if<Bytes>()) spend(bytes->data);
        return node->value;
      case Node::Kind::kList:
        return decode_each(node->items, depth);
      case Node::Kind::kTuple:
        return Tuple{decode_each(node->items, depth)};
      case Node::Kind::kDict:
        return dictionary(node->items, depth);
      case Node::Kind::kCall:
        return result_of(node, depth);
      case Node::Kind::kName:
        if (const auto dtype = dtype_where(name_in(node), torch_name_of))
          return Object{"torch.dtype", {std::string(name_of(*dtype))}};
        fail<FormatError>("it holds ", name_in(node), " itself, which is no plain value");
      default:
        fail<FormatError>("it holds a storage that is not part of a tensor");
    }
  }

 private:
  const std::string& spend(const std::string& bytes) {
    bytes_left_ -= std::ssize(bytes);
    MEZZO_CHECK_AS(io::FormatError, bytes_left_ >= 0, "it expands to too many bytes");
    return bytes;
  }

  List decode_each(const Nodes& nodes, int depth) {
    List items;
    for (const Node* node : nodes) items.push_back(decode(node, depth + 1));
    return items;
  }

  Value dictionary(const Nodes& nodes, int depth) {
    List items = decode_each(nodes, depth);
    std::vector<Key> keys;
    for (size_t i = 0; i < items.size(); i += 2) {
      if (const auto* index = items[i].get_if<int64_t>()) {
        keys.emplace_back(*index);
      } else if (const auto* name = items[i].get_if<std::string>()) {
        keys.emplace_back(*name);
      } else {
        return Object{"dict", std::move(items)};
      }
    }
    MEZZO_CHECK_AS(io::FormatError, std::set(keys.begin(), keys.end()).size() == keys.size(),
                   "a dictionary has a key twice");
    Dict dict;
    for (size_t i = 0; i < keys.size(); ++i)
      dict.emplace_back(std::move(keys[i]), std::move(items[2 * i + 1]));
    return dict;
  }

  /// Of an OrderedDict's attributes, only a state dict's `_metadata` is kept.
  Value metadata_in(const Node* attributes, int depth) {
    if (attributes == nullptr || attributes->kind != Node::Kind::kDict) return {};
    const Nodes& items = attributes->items;
    for (size_t i = 0; i < items.size(); i += 2) {
      MEZZO_CHECK_AS(io::FormatError, --values_left_ >= 0, "it expands to too many values");
      const auto* name = items[i]->value.get_if<std::string>();
      if (name != nullptr && *name == "_metadata") return decode(items[i + 1], depth + 1);
    }
    return {};
  }

  Value ordered_dictionary(const Node* call, int depth) {
    Nodes nodes = call->items;
    // Python 2 passes the pairs as an argument.
    if (const Nodes& arguments = call->arguments->items; !arguments.empty()) {
      for (const Node* pair : items_in(arguments[0]))
        nodes.insert(nodes.end(), {items_in(pair, 2)[0], pair->items[1]});
    }
    Value ordered = dictionary(nodes, depth);
    ordered.set_metadata(metadata_in(call->state, depth));
    return ordered;
  }

  Bytes bytes_in(const Node* node) {
    if (node->kind == Node::Kind::kPlain) {
      const auto* text = node->value.get_if<std::string>();  // Python 2 has no other bytes.
      return {spend(text != nullptr ? *text : plain<Bytes>(node).data)};
    }
    const std::string& name = name_in(node, Node::Kind::kCall);
    const Nodes& arguments = node->arguments->items;
    if (name == "builtins.bytes" || name == "builtins.bytearray") {
      if (arguments.empty()) return {};
      if (arguments.size() == 2) return {latin1_of(spend(plain<std::string>(arguments[0])))};
      // Only one level, as a call can be its own argument.
      expect_form(arguments[0]->kind == Node::Kind::kPlain ||
                  name_in(arguments[0], Node::Kind::kCall) == "_codecs.encode");
      return bytes_in(arguments[0]);
    }
    expect_form(name == "_codecs.encode" && arguments.size() == 2 &&
                plain<std::string>(arguments[1]) == "latin1");
    return {latin1_of(spend(plain<std::string>(arguments[0])))};
  }

  Value array(const char* type, const Node* dtype, const Shape& shape, bool is_fortran,
              const Node* data) {
    const ArrayType element = array_type_of(dtype);
    Bytes bytes = bytes_in(data);
    MEZZO_CHECK_AS(io::FormatError,
                   bytes_for(shape, element.bytes) == std::ssize(bytes.data) &&
                       (element.bytes > 0 || shape.empty()),
                   "a NumPy array of shape ", shape, " has ", bytes.data.size(), " bytes");
    List fields{element.text, Tuple{{shape.begin(), shape.end()}}, is_fortran};
    fields.emplace_back(std::move(bytes));
    return Object{type, std::move(fields)};
  }

  Value numpy_result_of(const std::string& name, const Node* call) {
    if (name == "numpy.dtype") return Object{name, {array_type_of(call).text}};
    if (name == "numpy._core.multiarray._reconstruct") {
      const Nodes& state = items_in(call->state, 5);
      return array("numpy.ndarray", state[2], shape_in(state[1]), plain<bool>(state[3]), state[4]);
    }
    const Nodes& given = items_in(call->arguments, 2);
    if (name == "numpy._core.multiarray.scalar")
      return array("numpy.generic", given[0], {}, false, given[1]);
    expect_form(name == "numpy._core.numeric._frombuffer" && given.size() >= 4);
    const std::string& order = plain<std::string>(given[3]);
    MEZZO_CHECK_AS(io::FormatError, order == "C" || order == "F",
                   "a NumPy array has permuted axes; save it with pickle_protocol=2");
    return array("numpy.ndarray", given[1], shape_in(given[2]), order == "F", given[0]);
  }

  Value result_of(const Node* call, int depth) {
    const std::string& name = name_in(call, Node::Kind::kCall);
    const Nodes& arguments = call->arguments->items;
    if (name.starts_with("numpy.")) return numpy_result_of(name, call);
    if (name.find("._rebuild") != std::string::npos) return tensor_of(call);
    if (name == "collections.OrderedDict") return ordered_dictionary(call, depth);
    if (name == "_codecs.encode" || name == "builtins.bytes") return bytes_in(call);
    if (name == "builtins.bytearray") return Object{"bytearray", {bytes_in(call)}};
    if (name == "builtins.set" || name == "builtins.frozenset") {
      const Nodes& items = arguments.empty() ? call->items : items_in(arguments[0]);
      return Object{name.substr(name.find('.') + 1), decode_each(items, depth)};
    }
    if (name == "builtins.complex") {
      const Nodes& parts = items_in(call->arguments, 2);
      return Object{"complex", {plain<double>(parts[0]), plain<double>(parts[1])}};
    }
    if (name == "torch.Size") {
      const Shape shape = shape_in(call);
      return Object{name, {shape.begin(), shape.end()}};
    }
    if (name == "torch.device") {
      const std::string& type = spend(plain<std::string>(items_in(call->arguments, 1)[0]));
      return Object{name,
                    {arguments.size() > 1 ? concat(type, ':', count_in(arguments[1])) : type}};
    }
    expect_form(name == "argparse.Namespace" || name == "collections.Counter");
    const Node* contents = arguments.empty() ? call->state : arguments[0];
    if (contents == nullptr) return Object{name, {Dict()}};
    expect_form(contents->kind == Node::Kind::kDict);
    return Object{name, decode_each({contents}, depth)};
  }

  /// Hooks, and attributes that were set on the tensor, are left out.
  Tensor tensor_of(const Node* call) {
    Tensor& tensor = tensors_[call];
    if (tensor.defined()) return tensor;
    std::optional<Role> role;
    if (name_in(call, Node::Kind::kCall).starts_with("torch._utils._rebuild_parameter")) {
      const Nodes& given = items_in(call->arguments, 2);
      role = {.requires_grad = plain<bool>(given[1]), .is_parameter = true};
      call = given[0];
    }
    std::string name = name_in(call, Node::Kind::kCall);
    const Node* arguments = call->arguments;
    if (name == "torch._tensor._rebuild_from_type_v2") {
      const Nodes& given = items_in(arguments, 3);
      name = name_in(given[0]);
      arguments = given[2];
    }
    const bool is_first_form = name == "torch._utils._rebuild_tensor";
    const bool names_dtype = name == "torch._utils._rebuild_tensor_v3";
    expect_form(is_first_form || names_dtype || name == "torch._utils._rebuild_tensor_v2");
    const size_t usual = names_dtype ? 7 : 6;
    const Nodes& given = items_in(arguments, is_first_form ? 4 : usual);
    MEZZO_CHECK_AS(io::FormatError, given.size() <= usual || given[usual]->items.empty(),
                   "a tensor is a negated view; call resolve_neg() before saving it");
    if (!role) role = {.requires_grad = !is_first_form && plain<bool>(given[4])};
    StorageInfo info = storage_info(*given[0]);
    if (names_dtype) {
      const std::optional<DType> dtype = dtype_where(name_in(given[6]), torch_name_of);
      expect_form(dtype && is_float8(*dtype) && is_float8(info.dtype));
      info.dtype = *dtype;
    }
    expect_form(names_dtype || !is_float8(info.dtype));
    tensor = view_of(info, {shape_in(given[2]), shape_in(given[3]), count_in(given[1])});
    if (restore_role_ && *role != Role()) tensor = restore_role_(tensor, *role);
    return tensor;
  }

  Tensor view_of(const StorageInfo& info, Layout layout) {
    expect_form(layout.shape.size() == layout.strides.size());
    const Tensor& storage = storage_of(info);
    if (bytes_for(layout.shape, size_of(kFloat64)) == 0)
      return storage.alias({layout.shape, contiguous_strides(layout.shape), 0});
    bool overflows = __builtin_add_overflow(layout.offset, info.first, &layout.offset);
    int64_t last = layout.offset;
    for (int d = 0; d < layout.shape.size(); ++d) {
      // Such a stride is never stepped, but later arithmetic on it could overflow.
      if (layout.shape[d] == 1) layout.strides[d] = std::min(layout.strides[d], info.count);
      int64_t reach = 0;
      overflows |= __builtin_mul_overflow(layout.shape[d] - 1, layout.strides[d], &reach);
      overflows |= __builtin_add_overflow(last, reach, &last);
    }
    MEZZO_CHECK_AS(io::FormatError, !overflows && last < info.count, "a tensor of shape ",
                   layout.shape, " reaches beyond its storage of ", info.count, " elements");
    MEZZO_CHECK_AS(io::FormatError,
                   layout.shape.numel() <= std::max(info.count, kMostRepeatedElements),
                   "a tensor of shape ", layout.shape, " repeats too few elements too often");
    layout.offset += storage.layout().offset;
    return storage.alias(layout);
  }

  const Tensor& storage_of(const StorageInfo& info) {
    auto& [first, placed] = storages_[spend(info.key)];
    if (!placed.defined()) {
      first = info;
      placed = place_(read_storage_(info), info.device);
      MEZZO_CHECK_AS(ValueError, placed.numel() == info.count && placed.is_contiguous(),
                     "load: map_location must keep the shape of a storage");
    }
    MEZZO_CHECK_AS(io::FormatError, first.dtype == info.dtype && first.count == info.count,
                   "the storage '", printable(info.key), "' has two dtypes or sizes");
    return placed;
  }

  const StorageReader& read_storage_;
  const Placement& place_;
  const RoleRestorer& restore_role_;
  /// A shared value is copied to each place, so a short pickle can claim any amount.
  int64_t values_left_, bytes_left_;
  std::map<const Node*, Tensor> tensors_;
  std::map<std::string, std::pair<StorageInfo, Tensor>> storages_;
};

}  // namespace

std::string torch_name_of(DType dtype) { return concat("torch.", name_of(dtype)); }

std::string storage_class_of(DType dtype) {
  if (is_float8(dtype)) return "torch.storage.UntypedStorage";
  static const std::map<DType, const char*> kNames = {
      {kBool, "Bool"},     {kUInt8, "Byte"},    {kInt8, "Char"},    {kInt16, "Short"},
      {kInt32, "Int"},     {kInt64, "Long"},    {kFloat16, "Half"}, {kBFloat16, "BFloat16"},
      {kFloat32, "Float"}, {kFloat64, "Double"}};
  return concat("torch.", kNames.at(dtype), "Storage");
}

std::string check_name(const std::string& name) {
  static const std::set<std::string> kKnown = {"_codecs.encode",
                                               "argparse.Namespace",
                                               "builtins.bytearray",
                                               "builtins.bytes",
                                               "builtins.complex",
                                               "builtins.frozenset",
                                               "builtins.set",
                                               "collections.Counter",
                                               "collections.OrderedDict",
                                               "numpy._core.multiarray._reconstruct",
                                               "numpy._core.multiarray.scalar",
                                               "numpy._core.numeric._frombuffer",
                                               "numpy.dtype",
                                               "numpy.ndarray",
                                               "torch.Size",
                                               "torch.Tensor",
                                               "torch._tensor._rebuild_from_type_v2",
                                               "torch._utils._rebuild_parameter",
                                               "torch._utils._rebuild_parameter_with_state",
                                               "torch._utils._rebuild_tensor",
                                               "torch._utils._rebuild_tensor_v2",
                                               "torch._utils._rebuild_tensor_v3",
                                               "torch.device"};
  static const std::map<std::string, std::string> kOlderModules = {
      {"__builtin__.", "builtins."}, {"numpy.core.", "numpy._core."}, {"torch.cuda.", "torch."}};
  std::string usual = name;
  for (const auto& [older, newer] : kOlderModules) {
    if (name.starts_with(older)) usual.replace(0, older.size(), newer);
  }
  if (kKnown.contains(usual) || dtype_where(usual, storage_class_of) ||
      dtype_where(usual, torch_name_of))
    return usual;
  const bool is_tensor = usual.starts_with("torch._utils._rebuild") || usual.ends_with("Storage") ||
                         std::regex_match(usual, std::regex(R"(torch\.(uint|float|complex)\d\w*)"));
  MEZZO_CHECK_AS(io::FormatError, !is_tensor,
                 "it has a tensor of a dtype or kind that Mezzo lacks (", printable(name), ")");
  fail<FormatError>(
      "it would call or import ", printable(name),
      ", and Mezzo runs no code from a file. Save only tensors and plain values, such "
      "as a model's state_dict()");
}

StorageInfo storage_info(const Node& reference) {
  constexpr size_t kMostCharacters = 100;
  expect_form(reference.kind == Node::Kind::kPersistent);
  const Nodes& fields = items_in(reference.arguments, 5);
  const std::optional<DType> dtype = dtype_where(name_in(fields[1]), storage_class_of);
  const std::string &key = plain<std::string>(fields[2]), &location = plain<std::string>(fields[3]);
  expect_form(plain<std::string>(fields[0]) == "storage" &&
              std::max(key.size(), location.size()) <= kMostCharacters);
  MEZZO_CHECK_AS(io::FormatError, dtype, name_in(fields[1]), " is no kind of storage");
  const bool is_view = fields.size() > 5 && !is_none(fields[5]);
  return {key, *dtype, device_from(location), count_in(fields[4]),
          is_view ? count_in(items_in(fields[5], 2)[1]) : 0};
}

Value value_of(const pickle::Graph& graph, int64_t file_size, const StorageReader& read_storage,
               const Placement& place, const RoleRestorer& restore_role) {
  return Decoder(graph, file_size, read_storage, place, restore_role).decode(graph.root, 0);
}

}  // namespace mezzo::io::torch
