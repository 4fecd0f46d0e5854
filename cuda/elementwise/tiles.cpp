#include "mezzo/cuda/elementwise/tiles.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

/// Smaller work is bound by its launch, in whatever order it runs.
constexpr int64_t kLeastForTiles = 1 << 17;
constexpr int64_t kTileElements = 4096, kLeastTileElements = 1024;

/// The dimension with the shortest step, or -1 if none moves.
int finest_dim(const Shape& shape, const Shape& strides) {
  int finest = -1;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] != 0 &&
        (finest < 0 || std::abs(strides[d]) <= std::abs(strides[finest])))
      finest = d;
  }
  return finest;
}

/// The loop over `tensors`, which have one shape, as [rows, columns] in the order of the first.
std::optional<Loop> as_matrix(const Tensors& tensors) {
  Loop loop = plan_loop(prim::Map{{}, tensors});
  if (loop.rank() == 1) {
    loop.shape.push_back(1);
    for (Shape& strides : loop.strides) strides.push_back(1);
  }
  return loop.rank() == 2 && loop.strides[0][1] == 1 ? std::optional(loop) : std::nullopt;
}

/// A matrix [rows, columns] that holds what `map` stores, which is computed unless it exists.
Tensor values_of(Launcher& gpu, const prim::Map& map, const Shape& matrix) {
  const Tensor& out = map.outputs[0];
  if (map.formula.program == &Program::identity() && map.formula.operands[0].is_tensor()) {
    const Tensor& source = map.formula.operands[0].tensor;
    if (source.dtype() == out.dtype() && source.shape() == out.shape()) {
      if (const std::optional<Loop> loop = as_matrix({out, source}); loop && loop->shape == matrix)
        return source.alias({matrix, loop->strides[1], source.layout().offset});
    }
  }
  const Tensor values = empty_along(out, out.dtype());
  run(gpu, prim::Map{map.formula, {values}});
  return values.alias({matrix, contiguous_strides(matrix)});
}

/// `columns` are vectors, which go side by side from `out` on, in rows that are `pitch` apart.
void interleave(Launcher& gpu, std::span<const Tensor> columns, const Tensor& out, int64_t pitch) {
  const int64_t bytes = size_of(out.dtype()), rows = columns[0].numel(),
                capacity = power_of_two_from(std::ssize(columns)),
                tile_rows = kTileElements / capacity;
  Arguments arguments;
  arguments.add(rows, columns.size(), pitch, out);
  const size_t words = arguments.size() + 2 * capacity;
  for (const Tensor& column : columns) arguments.add(column, column.stride(0));
  arguments.resize(words);
  const auto source = [&] {
    return KernelSource{include("tiles.cuh"),
                        concat("interleave<", bytes, ", ", tile_rows, ", ", capacity, '>')};
  };
  gpu.launch(KernelKey("interleave", bytes, capacity), source, {ceil_div(rows, tile_rows)},
             arguments);
}

}  // namespace

bool run_in_tiles(Launcher& gpu, const FormulaKernel& kernel) {
  constexpr int64_t kSide = 64, kSharedBytes = 40 << 10;
  const Loop& loop = kernel.loop();
  const int last = loop.rank() - 1;
  if (last == 0 || loop.shape.numel() < kLeastForTiles) return false;
  int dim = -1;
  uint64_t turned = 0;
  int64_t bytes = 0;
  for (size_t slot = 0; slot < kernel.operands(); ++slot) {
    if (!kernel.tensor(slot).defined() || loop.strides[slot][last] == 0) continue;
    const int finest = finest_dim(loop.shape, loop.strides[slot]);
    if (finest == last || (dim >= 0 && finest != dim)) continue;
    dim = finest;
    turned |= uint64_t{1} << slot;
    bytes += size_of(kernel.tensor(slot).dtype());
  }
  if (dim < 0) return false;

  // A tile is square, unless one side is short. A column has up to four bytes of padding.
  const int64_t most_rows = power_of_two_from(loop.shape[dim]),
                most_columns = power_of_two_from(loop.shape[last]);
  int64_t rows = 0, columns = 0;
  for (int64_t area = 2 * kTileElements; area /= 2, area >= kLeastTileElements;) {
    rows = std::min(most_rows, area / std::min(most_columns, kSide));
    columns = std::min(most_columns, area / rows);
    if (columns * (rows * bytes + std::max<int64_t>(bytes, 4 * std::popcount(turned))) <=
        kSharedBytes)
      break;
    rows = 0;
  }
  if (rows * columns < kLeastTileElements) return false;

  KernelKey key("map_tiles", dim, rows, columns, kernel.is_whole(), turned);
  kernel.add_to(key);
  const auto source = [&] {
    std::string name = "map_tiles<Formula, Plan";
    for (size_t slot = 0; slot < kernel.operands(); ++slot) {
      if (((turned >> slot) & 1U) != 0)
        name += concat(", Turned<", slot, ", ", size_of(kernel.tensor(slot).dtype()), '>');
    }
    return KernelSource{concat(include("tiles.cuh"), kernel.source(),
                               "struct Plan { static constexpr TilePlan kValue{", dim, ", ", rows,
                               ", ", columns, ", ", kernel.is_whole(), "}; };\n"),
                        name + '>'};
  };
  const Loop tiles{loop.shape.with(dim, ceil_div(loop.shape[dim], rows))
                       .with(last, ceil_div(loop.shape[last], columns))};
  Arguments arguments;
  add_sizes(arguments.add(loop.shape[dim], loop.shape[last]), tiles, 1);
  kernel.add_slots_to(arguments);
  gpu.launch(key, source, {tiles.shape.numel()}, arguments);
  return true;
}

bool run_interleaved(Launcher& gpu, std::span<const prim::Map> maps) {
  constexpr int64_t kWidestBytes = 32, kMostColumns = 128;
  if (maps.size() < 2 || maps[0].outputs.size() != 1) return false;
  const Tensor& first = maps[0].outputs[0];
  if (first.numel() * std::ssize(maps) < kLeastForTiles) return false;
  std::vector<Loop> pieces;
  int64_t width = 0;
  for (const prim::Map& map : maps) {
    if (map.outputs.size() != 1) return false;
    const Tensor& out = map.outputs[0];
    if (out.storage() != first.storage() || out.dtype() != first.dtype() ||
        out.layout().offset != first.layout().offset + width)
      return false;
    const std::optional<Loop> piece = as_matrix({out});
    if (!piece || piece->shape[1] * size_of(out.dtype()) > kWidestBytes) return false;
    pieces.push_back(*piece);
    width += piece->shape[1];
    if (piece->shape[0] != pieces[0].shape[0] || piece->strides != pieces[0].strides ||
        width > piece->strides[0][0])
      return false;
  }

  Tensors columns;
  for (size_t i = 0; i < maps.size(); ++i) {
    const Tensor values = values_of(gpu, maps[i], pieces[i].shape);
    for (int64_t column = 0; column < values.size(1); ++column)
      columns.push_back(views::select(values, 1, column));
  }
  for (int64_t done = 0; done < width; done += kMostColumns) {
    interleave(gpu, std::span(columns).subspan(done, std::min(kMostColumns, width - done)),
               first.alias({{}, {}, first.layout().offset + done}), pieces[0].strides[0][0]);
  }
  return true;
}

Tensor empty_along(const Tensor& model, DType dtype) {
  return empty_strided(model.shape(), strides_like(model.shape(), model.strides()), dtype,
                       model.device());
}

bool runs_across(const Operand& operand, const Tensor& model) {
  const Tensor& x = operand.tensor;
  return operand.is_tensor() && x.shape() == model.shape() && x.numel() >= kLeastForTiles &&
         !x.layout().repeats_elements() && !model.layout().repeats_elements() &&
         finest_dim(x.shape(), x.strides()) != finest_dim(x.shape(), model.strides());
}

void lay_out_like(Launcher& gpu, const Tensor& model, std::span<Formula* const> formulas) {
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (Formula* formula : formulas) {
    for (Operand& operand : formula->operands) {
      if (!runs_across(operand, model)) continue;
      Tensor& x = operand.tensor;
      auto copy = std::ranges::find_if(
          copies, [&](const auto& known) { return same_elements(known.first, x); });
      if (copy == copies.end()) {
        copy = copies.emplace(copy, x, empty_along(model, x.dtype()));
        run(gpu, prim::Map{value_of(x), {copy->second}});
      }
      x = copy->second;
    }
  }
}

}  // namespace mezzo::cuda
