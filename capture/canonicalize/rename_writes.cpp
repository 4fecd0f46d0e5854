#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {

void rename_writes(StepGraph& graph) {
  // The stand-in that now holds each recorded buffer's value, once it has been written.
  std::vector<std::shared_ptr<Storage>> current(graph.buffers.size());
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    Primitive primitive = graph.primitives[position];
    const bool is_map = std::holds_alternative<prim::Map>(primitive);
    bool renamed = false;
    // A map's operands are visited before its outputs, so they still read the old value.
    for_each_tensor(primitive, [&](Tensor& tensor, Fields::Access access) {
      std::shared_ptr<Storage>& holder = current[graph.buffer_of(tensor)];
      if (!holder) {
        holder = tensor.storage();
      } else if (is_map && access == Fields::Access::kWrite && graph.is_whole_temporary(tensor)) {
        holder = graph.temporary(tensor.shape(), tensor.dtype(), tensor.device()).storage();
      }
      if (holder == tensor.storage()) return;
      tensor = Tensor(holder, tensor.dtype(), tensor.layout());
      renamed = true;
    });
    if (renamed) graph.replace(position, std::move(primitive));
  }
}

}  // namespace mezzo::capturing
