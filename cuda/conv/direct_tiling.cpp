#include "mezzo/cuda/conv/direct_tiling.h"

#include <numeric>

namespace mezzo::cuda {
namespace {

using Pass = prim::ConvolutionPass;

constexpr int64_t kChunkBytes = 2 * kChunk;

int64_t extent(const DirectTiling::Axis& axis) { return (axis.tile - 1) * axis.step + axis.span; }

int64_t line_vector(const DirectTiling& t) {
  return std::gcd(kChunk, t.source_width * t.band_sources());
}

DirectTiling::Box box_of(const Shape& sizes, int64_t bands, int64_t band_channels, int64_t vector,
                         int64_t position_bytes) {
  const int64_t line = round_up(sizes[2] * position_bytes, kChunkBytes);
  // The last chunk of a narrow window may reach past the end.
  return {sizes,
          bands,
          band_channels,
          vector,
          position_bytes,
          line,
          sizes[0] * sizes[1] * line + kChunkBytes};
}

DirectTiling::Box box_of_chunks(const Shape& sizes, int64_t bands, int64_t band_channels,
                                int64_t vector) {
  // With an odd number of chunks in each, neighbouring positions begin in different banks.
  const int64_t chunks = bands * ceil_div(band_channels, kChunk) / 2 * 2 + 1;
  return box_of(sizes, bands, band_channels, vector, chunks * kChunkBytes);
}

std::string source_of(const DirectTiling::Box& box) {
  return concat("Box<", box.sizes[0], ", ", box.sizes[1], ", ", box.sizes[2], ", ", box.bands, ", ",
                box.band_channels, ", ", box.vector, ", ", box.position_bytes, ", ", box.line_bytes,
                ", ", box.bytes, '>');
}

}  // namespace

Shape DirectTiling::tiles() const {
  Shape counts;
  for (const Axis& axis : axes) counts.push_back(ceil_div(axis.sites, axis.tile));
  return counts;
}

int64_t DirectTiling::pitch() const {
  return is_narrow() ? band_sources() + band_sources() * axes[2].step % 2
                     : round_up(band_sources(), kChunk);
}

int64_t DirectTiling::lead() const {
  if (!copies_lines()) return 0;
  const int64_t vector = line_vector(*this);
  return (vector - axes[2].source_before * band_sources() % vector) % vector;
}

int64_t DirectTiling::line_chunks() const {
  return ceil_div(lead() % 2 + axes[2].span * pitch(), kChunk);
}

DirectTiling::Box DirectTiling::source_box() const {
  const Shape sizes{extent(axes[0]), extent(axes[1]), extent(axes[2])};
  if (!is_narrow())
    return box_of_chunks(sizes, bands, band_sources(), std::gcd(kChunk, band_sources()));
  if (!copies_lines()) return box_of(sizes, 1, band_sources(), 1, 2 * pitch());
  const int64_t vector = line_vector(*this);
  return box_of(sizes.with(2, ceil_div(lead() + sizes[2] * band_sources(), vector)), 1, vector,
                vector, 2 * vector);
}

DirectTiling::Box DirectTiling::target_box() const {
  return box_of_chunks({axes[0].tile, axes[1].tile, axes[2].tile}, bands,
                       std::min(band_targets(), kChunk * column_tiles),
                       std::gcd(kChunk, band_targets()));
}

int64_t DirectTiling::shared_bytes() const {
  return source_box().bytes +
         (pass == Pass::kWeightGradient
              ? target_box().bytes
              : bands * steps() * axes[1].span * column_tiles * 2 * kChunk * kChunkBytes);
}

std::string DirectTiling::source() const {
  std::ostringstream out;
  out << "struct Problem {\n  using T = " << source_type(dtype)
      << ";\n  using Source = " << source_of(source_box())
      << ";\n  using Target = " << source_of(target_box()) << ";\n";
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const Axis& axis = axes[a];
    out << "  using " << "DHW"[a] << " = Axis<" << axis.taps << ", " << axis.span << ", "
        << axis.step << ", " << axis.phases << ", " << axis.stride << ", " << axis.first_tap << ", "
        << axis.tile << ">;\n";
  }
  const std::initializer_list<std::pair<const char*, int64_t>> constants = {
      {"kBackward", pass == Pass::kInputGradient},
      {"kGroupSources", group_sources},
      {"kGroupTargets", group_targets},
      {"kFold", fold},
      {"kMerged", merged},
      {"kBands", bands},
      {"kAllBands", all_bands()},
      {"kColumnTiles", column_tiles},
      {"kSplits", splits()},
      {"kRows", rows},
      {"kNarrow", is_narrow()},
      {"kPitch", pitch()},
      {"kLead", lead()},
      {"kLineChunks", line_chunks()},
      {"kTargetVector", std::gcd(kChunk, band_targets())},
      {"kOwnSteps", own_steps},
      {"kWarps", warps},
      {"kResidents", residents}};
  for (const auto& [name, value] : constants)
    out << "  static constexpr int " << name << " = " << value << ";\n";
  out << "};\n";
  return out.str();
}

}  // namespace mezzo::cuda
