#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo {
class Communicator;
}

namespace mezzo::prim {

/// Work that all the ranks of a communicator do together. So collectives must keep their order, and
/// each must run exactly once, whether or not this rank reads its result.
struct Collective {
  enum class Kind : uint8_t { kAllReduce, kBroadcast, kAllGather, kReduceScatter, kExchange };
  enum class Op : uint8_t { kSum, kAverage, kProduct, kMin, kMax };

  /// A tensor that one rank sends to another. Those between two ranks arrive in order.
  struct Parcel {
    Tensor data;
    int peer = 0;
    /// The two ranks must agree on it.
    int64_t tag = 0;
  };

  Kind kind = Kind::kAllReduce;
  /// Contiguous. Where there is no `input`, this is the input too.
  Tensor output;
  /// Contiguous, for kAllGather and kReduceScatter: one rank's part of the other tensor, or all.
  Tensor input;
  Op op = Op::kSum;
  /// The rank that kBroadcast copies.
  int root = 0;
  /// What it is for, as in "gradient bucket 2 of 5". Ranks must agree on that too.
  std::string purpose;
  /// Lets messages count training steps.
  bool ends_step = false;
  /// Contiguous, and all that kExchange uses. They travel at the same time, and concern only their
  /// peers, of which none is this rank.
  std::vector<Parcel> sent, received;
  std::shared_ptr<Communicator> communicator;

  void visit(Fields& fields) {
    fields.settings(kind, op, root, std::hash<std::string>()(purpose), ends_step,
                    communicator.get());
    fields.read(input);
    input.defined() ? fields.write(output) : fields.update(output);
    for (std::vector<Parcel>* parcels : {&sent, &received}) {
      fields.settings(parcels->size());
      for (Parcel& parcel : *parcels) {
        fields.settings(parcel.peer, parcel.tag);
        parcels == &sent ? fields.read(parcel.data) : fields.write(parcel.data);
      }
    }
  }
};

struct Communicate : Collective {
  static constexpr const char* kName = "collective";
};

using CollectiveFamily = Family<Communicate>;

}  // namespace mezzo::prim
