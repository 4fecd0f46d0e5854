#include <map>

#include "mezzo/core/copy.h"
#include "mezzo/io/checksum.h"
#include "mezzo/io/torch/archive.h"
#include "mezzo/io/torch/values.h"
#include "mezzo/io/torch/zip.h"

namespace mezzo::io::torch {
namespace {

/// Writes protocol 2, with only the opcodes and names that `weights_only` allows.
class Pickler {
 public:
  explicit Pickler(const SaveOptions& options) : options_(options) {}

  std::string run(const Value& root) {
    put(out_, std::array<uint8_t, 2>{pickle::kProto, 2});
    write(root);
    put(out_, pickle::kStop);
    return std::move(out_);
  }

  /// A storage's key is its position here.
  const Tensors& storages() const { return storages_; }

 private:
  void write(const Value& value) {
    if (const auto* flag = value.get_if<bool>()) {
      put(out_, *flag ? pickle::kNewTrue : pickle::kNewFalse);
    } else if (const auto* integer = value.get_if<int64_t>()) {
      write_integer(std::to_string(*integer));
    } else if (const auto* big = value.get_if<BigInt>()) {
      write_integer(big->digits);
    } else if (const auto* number = value.get_if<double>()) {
      put(out_, pickle::kBinFloat);
      put(out_, __builtin_bswap64(std::bit_cast<uint64_t>(*number)));
    } else if (const auto* text = value.get_if<std::string>()) {
      MEZZO_CHECK_AS(ValueError, text->size() <= UINT32_MAX, "save: a string is over 4 GiB long");
      put(out_, pickle::kBinUnicode);
      put<uint32_t>(out_, text->size());
      out_ += *text;
    } else if (const auto* tensor = value.get_if<Tensor>()) {
      write_tensor(*tensor);
    } else if (const auto* dict = value.get_if<Dict>()) {
      write_dictionary(*dict, value.metadata());
    } else if (value.get_if<None>() != nullptr) {
      put(out_, pickle::kNone);
    } else {
      const bool is_list = value.get_if<List>() != nullptr;
      if (is_list) put(out_, pickle::kEmptyList);
      put(out_, pickle::kMark);
      write_each(value.items());
      put(out_, is_list ? pickle::kAppends : pickle::kTuple);
    }
  }

  void write_dictionary(const Dict& dict, const Value* metadata) {
    if (metadata != nullptr) {
      write_name("collections.OrderedDict");
      put(out_, std::array{pickle::kEmptyTuple, pickle::kReduce});
    } else {
      put(out_, pickle::kEmptyDict);
    }
    put(out_, pickle::kMark);
    for (const auto& [key, item] : dict) {
      std::visit([&](const auto& held) { write(held); }, key);
      write(item);
    }
    put(out_, pickle::kSetItems);
    if (metadata == nullptr || metadata->get_if<None>() != nullptr) return;
    write(Dict{{"_metadata", *metadata}});
    put(out_, pickle::kBuild);
  }

  void write_each(const List& values) {
    for (const Value& value : values) write(value);
  }

  void write_integer(const std::string& decimal) {
    const std::string bytes = pickle::bytes_of(decimal);
    put(out_, pickle::kLong1);
    put<uint8_t>(out_, bytes.size());
    out_ += bytes;
  }

  void write_name(std::string name) {
    name[name.rfind('.')] = '\n';
    put(out_, pickle::kGlobal);
    out_ += name + '\n';
  }

  void start_call(const char* name) {
    write_name(name);
    put(out_, pickle::kMark);
  }

  /// The last arguments of a tensor and of a parameter: the flag, no hooks, and perhaps a dtype.
  void end_call(bool requires_grad, std::optional<DType> dtype = {}) {
    write(requires_grad);
    write_name("collections.OrderedDict");
    put(out_, std::array{pickle::kEmptyTuple, pickle::kReduce});
    if (dtype) write_name(torch_name_of(*dtype));
    put(out_, std::array{pickle::kTuple, pickle::kReduce});
  }

  /// Tied weights are written once, and stay tied.
  size_t key_of(const Tensor& tensor) {
    std::vector<size_t>& sharers = keys_[{tensor.storage().get(), tensor.layout().offset}];
    for (const size_t key : sharers) {
      if (storages_[key].layout() == tensor.layout() && storages_[key].dtype() == tensor.dtype())
        return key;
    }
    storages_.push_back(tensor);
    return sharers.emplace_back(storages_.size() - 1);
  }

  void write_tensor(const Tensor& tensor) {
    const auto tuple = [](const Shape& shape) { return Tuple{{shape.begin(), shape.end()}}; };
    const Role role = options_.role_of ? options_.role_of(tensor) : Role();
    if (role.is_parameter) start_call("torch._utils._rebuild_parameter");
    const bool names_dtype = is_float8(tensor.dtype());
    start_call(names_dtype ? "torch._utils._rebuild_tensor_v3" : "torch._utils._rebuild_tensor_v2");
    put(out_, pickle::kMark);
    write("storage");
    write_name(storage_class_of(tensor.dtype()));
    write_each({std::to_string(key_of(tensor)), concat(tensor.device()), tensor.numel()});
    put(out_, std::array{pickle::kTuple, pickle::kBinPersId});
    write_each({0, tuple(tensor.shape()), tuple(contiguous_strides(tensor.shape()))});
    end_call(role.requires_grad && !role.is_parameter,
             names_dtype ? std::optional(tensor.dtype()) : std::nullopt);
    if (role.is_parameter) end_call(role.requires_grad);
  }

  const SaveOptions& options_;
  std::string out_;
  Tensors storages_;
  std::map<std::pair<const Storage*, int64_t>, std::vector<size_t>> keys_;
};

}  // namespace

void save(const Value& value, const Sink& sink, const SaveOptions& options) {
  Pickler pickler(options);
  const std::string pickled = pickler.run(value);
  ZipWriter zip(sink);
  const auto add_text = [&](const std::string& name, std::string_view text) {
    zip.add("archive/" + name, std::as_bytes(std::span(text)));
  };
  add_text("data.pkl", pickled);
  add_text("byteorder", "little");
  for (size_t key = 0; key < pickler.storages().size(); ++key) {
    const Tensor host = to_host(pickler.storages()[key]);
    const uint32_t crc = zip.add(concat("archive/data/", key), bytes_in(host));
    MEZZO_CHECK(crc == crc32_of(bytes_in(host)), "save: a tensor", kChangedWhileSaved);
  }
  add_text("version", "3\n");
  zip.finish();
}

}  // namespace mezzo::io::torch
