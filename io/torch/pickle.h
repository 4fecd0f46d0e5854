#pragma once

#include <deque>

#include "mezzo/io/torch/cursor.h"

/// Python's pickles, of protocols 2 to 5, as inert graphs. Nothing is imported or called: a call is
/// only a node that says what would have been called.
namespace mezzo::io::pickle {

enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96
};

/// A pickle may make half as many nodes.
inline constexpr int64_t kMostOpcodes = 20'000'000;

/// Nodes may be shared, and may form cycles.
struct Node {
  enum class Kind : uint8_t {
    /// None, a boolean, a number, a string or bytes, in `value`.
    kPlain,
    kList,
    kTuple,
    /// Keys and values alternate in `items`.
    kDict,
    /// A name that would be imported, in `value`.
    kName,
    /// A call of the name in `value`. `items` are those that were then set in the result, or added.
    kCall,
    /// A reference to something outside the pickle, which `arguments` describe.
    kPersistent
  };

  Kind kind = Kind::kPlain;
  Value value;
  std::vector<const Node*> items;
  /// A tuple.
  const Node* arguments = nullptr;
  /// What a call's result would be given as its attributes.
  const Node* state = nullptr;
};

struct Graph {
  std::deque<Node> nodes;
  const Node* root = nullptr;
  int64_t opcodes = 0;
};

/// Gives the one spelling of a name such as "collections.OrderedDict", or raises to refuse it.
using NameCheck = std::function<std::string(const std::string& name)>;

/// Reads one pickle, and stops after it. Raises FormatError.
Graph parse(Cursor& cursor, const NameCheck& check_name);

/// Between an integer and the little-endian two's complement that a pickle holds.
Value integer_from(std::string bytes);
std::string bytes_of(std::string_view decimal);

}  // namespace mezzo::io::pickle
