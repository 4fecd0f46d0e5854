#include "mezzo/core/primitives.h"

namespace mezzo {

const char* name_of(const Primitive& primitive) {
  if (const auto* region = std::get_if<prim::Region>(&primitive)) return region->name();
  if (const auto* custom = std::get_if<prim::CustomKernel>(&primitive)) return custom->code->name;
  return std::visit([](const auto& p) { return p.kName; }, primitive);
}

void visit_fields(Primitive& primitive, Fields& fields) {
  fields.settings(primitive.index());
  std::visit([&](auto& p) { p.visit(fields); }, primitive);
}

std::string prim::index_error_message(const char* op, int64_t index, int64_t size) {
  return concat(op, ": index ", index, " is out of range for size ", size);
}

}  // namespace mezzo
