#include "mezzo/io/torch/pickle.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "mezzo/io/structure.h"

namespace mezzo::io::pickle {
namespace {

using Kind = Node::Kind;

void negate(std::string& bytes) {
  int carry = 1;
  for (char& byte : bytes) {
    carry += static_cast<uint8_t>(~byte);
    byte = static_cast<char>(carry);
    carry >>= 8;
  }
}

class Interpreter {
 public:
  Interpreter(Cursor& cursor, const NameCheck& check_name)
      : cursor_(cursor), check_name_(check_name) {}

  Graph run() {
    for (uint8_t opcode = 0; (opcode = cursor_.number<uint8_t>()) != kStop;) {
      MEZZO_CHECK_AS(io::FormatError,
                     ++graph_.opcodes <= kMostOpcodes && graph_.nodes.size() <= kMostOpcodes / 2,
                     "its pickle has too many values; store long lists as tensors");
      if (!read_plain(opcode) && !read_container(opcode)) read_reference(opcode);
    }
    graph_.root = pop();
    return std::move(graph_);
  }

 private:
  bool read_plain(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case kNone: push({}); break;
      case kNewTrue: case kNewFalse: push(opcode == kNewTrue); break;
      case kBinInt: push(int64_t{cursor_.number<int32_t>()}); break;
      case kBinInt1: push(int64_t{cursor_.number<uint8_t>()}); break;
      case kBinInt2: push(int64_t{cursor_.number<uint16_t>()}); break;
      case kInt: push(decimal()); break;
      case kLong1: push(integer_from(counted<uint8_t>())); break;
      case kBinFloat: push(std::bit_cast<double>(__builtin_bswap64(cursor_.number<uint64_t>()))); break;
      case kShortBinUnicode: case kShortBinString: push(counted<uint8_t>()); break;
      case kBinUnicode: case kBinString: push(counted<uint32_t>()); break;
      case kBinUnicode8: push(counted<uint64_t>()); break;
      case kShortBinBytes: push(Bytes{counted<uint8_t>()}); break;
      case kBinBytes: push(Bytes{counted<uint32_t>()}); break;
      case kBinBytes8: push(Bytes{counted<uint64_t>()}); break;
      case kByteArray8: push(Bytes{counted<uint64_t>()}); call("builtins.bytearray", take(1)); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool read_container(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case kMark: marks_.push_back(stack_.size()); break;
      case kEmptyList: push(Kind::kList); break;
      case kEmptyDict: push(Kind::kDict); break;
      case kEmptySet: call("builtins.set", {}); break;
      case kEmptyTuple: push(Kind::kTuple); break;
      case kTuple: push(Kind::kTuple, take_marked()); break;
      case kTuple1: case kTuple2: case kTuple3: push(Kind::kTuple, take(opcode - kTuple1 + 1)); break;
      case kFrozenSet: push(Kind::kList, take_marked()); call("builtins.frozenset", take(1)); break;
      case kAppend: extend(take(1), Kind::kList); break;
      case kAppends: extend(take_marked(), Kind::kList); break;
      case kSetItem: extend(take(2), Kind::kDict, "collections.OrderedDict"); break;
      case kSetItems: extend(take_marked(), Kind::kDict, "collections.OrderedDict"); break;
      case kAddItems: extend(take_marked(), Kind::kCall, "builtins.set"); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  void read_reference(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case kProto: cursor_.skip(1); break;
      case kFrame: cursor_.skip(8); break;
      case kBinPut: memo_[cursor_.number<uint8_t>()] = top(); break;
      case kLongBinPut: memo_[cursor_.number<uint32_t>()] = top(); break;
      case kMemoize: memo_.emplace(memo_.size(), top()); break;
      case kBinGet: recall(cursor_.number<uint8_t>()); break;
      case kLongBinGet: recall(cursor_.number<uint32_t>()); break;
      case kGlobal: push(line()); push(line()); name(); break;
      case kStackGlobal: name(); break;
      case kReduce: case kNewObj: reduce(); break;
      case kBuild: build(); break;
      case kBinPersId: persistent(); break;
      default: fail<FormatError>("its pickle has the opcode ", int{opcode}, ", which plain values do not need");
    }
    // clang-format on
  }

  static void check(bool condition) {
    MEZZO_CHECK_AS(io::FormatError, condition, "its pickle is malformed");
  }

  template <class Length>
  std::string counted() {
    return cursor_.bytes(cursor_.number<Length>());
  }

  std::string line() {
    constexpr size_t kMostCharacters = 1000;
    std::string text;
    for (char c = 0; (c = cursor_.number<char>()) != '\n'; text += c)
      check(text.size() < kMostCharacters);
    return text;
  }

  /// Python 2 wrote integers beyond 32 bits so.
  int64_t decimal() {
    const std::string text = line();
    int64_t value = 0;
    check(std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc());
    return value;
  }

  Node& push(Kind kind, std::vector<const Node*> items = {}) {
    stack_.push_back(&graph_.nodes.emplace_back(Node{.kind = kind, .items = std::move(items)}));
    return *stack_.back();
  }
  void push(Value value) { push(Kind::kPlain).value = std::move(value); }

  /// How many nodes stand above the last mark.
  size_t reachable() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Node* top() const {
    check(reachable() > 0);
    return stack_.back();
  }

  std::vector<const Node*> take(size_t count) {
    check(count <= reachable());
    std::vector<const Node*> taken(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return taken;
  }

  const Node* pop() { return take(1)[0]; }

  std::vector<const Node*> take_marked() {
    check(!marks_.empty());
    std::vector<const Node*> taken = take(reachable());
    marks_.pop_back();
    return taken;
  }

  /// The target must be of the `kind` that the opcode is for, or a call of `callee`.
  void extend(const std::vector<const Node*>& items, Kind kind, std::string_view callee = {}) {
    Node& target = *top();
    check(target.kind == Kind::kCall ? target.value.as<std::string>() == callee
                                     : target.kind == kind);
    check(kind != Kind::kDict || items.size() % 2 == 0);
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void recall(uint32_t index) {
    const auto found = memo_.find(index);
    check(found != memo_.end());
    stack_.push_back(found->second);
  }

  void name() {
    const std::vector<const Node*> parts = take(2);
    for (const Node* part : parts)
      check(part->kind == Kind::kPlain && part->value.get_if<std::string>() != nullptr);
    const std::string checked =
        check_name_(parts[0]->value.as<std::string>() + '.' + parts[1]->value.as<std::string>());
    push(Kind::kName).value = checked;
  }

  void call(const std::string& callee, std::vector<const Node*> arguments) {
    push(Kind::kName).value = callee;
    push(Kind::kTuple, std::move(arguments));
    reduce();
  }

  void reduce() {
    const std::vector<const Node*> parts = take(2);
    check(parts[0]->kind == Kind::kName && parts[1]->kind == Kind::kTuple);
    Node& node = push(Kind::kCall);
    node.value = parts[0]->value;
    node.arguments = parts[1];
  }

  void build() {
    const Node* state = pop();
    check(top()->kind == Kind::kCall && top()->state == nullptr);
    top()->state = state;
  }

  void persistent() {
    const Node* identity = pop();
    check(identity->kind == Kind::kTuple);
    push(Kind::kPersistent).arguments = identity;
  }

  Cursor& cursor_;
  const NameCheck& check_name_;
  Graph graph_;
  std::vector<Node*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Node*> memo_;
};

}  // namespace

Graph parse(Cursor& cursor, const NameCheck& check_name) {
  return Interpreter(cursor, check_name).run();
}

Value integer_from(std::string bytes) {
  const bool is_negative = !bytes.empty() && static_cast<uint8_t>(bytes.back()) >= 0x80;
  if (is_negative) negate(bytes);
  std::string digits;
  do {
    int remainder = 0;
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
      remainder = remainder * 256 + static_cast<uint8_t>(*byte);
      *byte = static_cast<char>(remainder / 10);
      remainder %= 10;
    }
    digits += static_cast<char>('0' + remainder);
  } while (bytes.find_first_not_of('\0') != std::string::npos);
  if (is_negative) digits += '-';
  MEZZO_CHECK_AS(io::FormatError, digits.size() <= kMostIntegerDigits, "an integer has more than ",
                 kMostIntegerDigits, " digits");
  std::ranges::reverse(digits);
  int64_t small = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), small).ec == std::errc())
    return small;
  return BigInt{digits};
}

std::string bytes_of(std::string_view decimal) {
  const bool is_negative = decimal.starts_with('-');
  // Two digits never need more than a byte, and the last byte is for the sign.
  std::string bytes(decimal.size() / 2 + 2, '\0');
  for (const char digit : decimal.substr(is_negative ? 1 : 0)) {
    int carry = digit - '0';
    for (char& byte : bytes) {
      carry += static_cast<uint8_t>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  if (is_negative) negate(bytes);
  return bytes;
}

}  // namespace mezzo::io::pickle
