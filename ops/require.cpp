#include "mezzo/ops/require.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/ops/reduction.h"

namespace mezzo {

void require_all(const Tensor& condition, const char* message) {
  dispatch(prim::Assert{condition.dim() == 0 ? condition : all(condition), message});
}

}  // namespace mezzo
