#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

template <class T>
void search_in(const prim::NearestCode& search) {
  // Transposed, so that the innermost loop runs over the codes and vectorises at any width.
  const Tensor rows = cast(search.rows, dtype_of<T>()),
               columns = packed(views::transposed(search.codes));
  const int64_t width = columns.size(0), codes = columns.size(1);
  const int64_t grain = kElementGrain / std::max<int64_t>(columns.numel(), 1);
  parallel_for(rows.size(0), grain, [&](int64_t begin, int64_t end) {
    std::vector<T> distances;
    for (int64_t row = begin; row < end; ++row) {
      distances.assign(codes, 0);
      for (int64_t k = 0; k < width; ++k) {
        const T value = rows.data<T>()[row * width + k];
        const T* column = columns.data<T>() + k * codes;
        for (int64_t c = 0; c < codes; ++c)
          distances[c] += (value - column[c]) * (value - column[c]);
      }
      T least = std::numeric_limits<T>::infinity();
      int64_t nearest = 0;
      for (int64_t c = 0; c < codes; ++c) {
        if (distances[c] < least) least = distances[nearest = c];
      }
      search.nearest.data<int64_t>()[row] = nearest;
    }
  });
}

}  // namespace

void run(const prim::NearestCode& search) {
  (search.codes.dtype() == kFloat64 ? search_in<double> : search_in<float>)(search);
}

}  // namespace mezzo::cpu
