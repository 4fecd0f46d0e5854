#pragma once

#include <optional>

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

/// Gathers, a map of what they find, and perhaps a scatter of its result, with nothing stored in
/// between. There is at least one lookup, and every index has the shape that the map runs over.
struct IndexedMap {
  static constexpr const char* kName = "indexed_map";

  /// This operand of the formula is the source of a Gather.
  struct Source {
    size_t operand = 0;
    Lookup lookup;
  };

  Map map;
  std::vector<Source> gathers;
  /// With this, the map has one output, which is the target of a Scatter and no operand.
  std::optional<Lookup> scatter;
  /// Needs a target of 32 or 64 bits.
  bool accumulate = false;

  static IndexedMap of(const Gather& gather) {
    return {{value_of(gather.source), {gather.out}}, {{0, gather.lookup}}};
  }
  static IndexedMap of(const Scatter& whole) {
    return {{value_of(whole.source), {whole.target}}, {}, whole.lookup, whole.accumulate};
  }

  const Shape& shape() const { return (scatter ? *scatter : gathers[0].lookup).index.shape(); }

  /// Calls `run` on the primitives that this one stands for, in order.
  template <class Run>
  void with_parts(const Run& run) const {
    Map rest = map;
    const Device device = map.outputs[0].device();
    for (const auto& [operand, lookup] : gathers) {
      Tensor& source = rest.formula.operands[operand].tensor;
      const Gather gather{source, lookup, empty(shape(), source.dtype(), device)};
      run(gather);
      source = gather.out;
    }
    if (scatter) rest.outputs = {empty(shape(), map.outputs[0].dtype(), device)};
    run(rest);
    if (scatter) run(Scatter{map.outputs[0], *scatter, rest.outputs[0], accumulate});
  }

  void visit(Fields& fields) {
    fields.settings(gathers.size(), scatter.has_value(), accumulate);
    fields.read(map.formula);
    for (Source& gather : gathers) {
      fields.settings(gather.operand);
      gather.lookup.visit(fields);
    }
    if (scatter) scatter->visit(fields);
    scatter ? fields.update(map.outputs) : fields.write(map.outputs);
  }
};

using IndexedMapFamily = Family<IndexedMap>;

}  // namespace mezzo::prim
