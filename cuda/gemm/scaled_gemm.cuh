#pragma once

#include "hopper.cuh"
#include "quantize.cuh"

// An 8-bit GEMM whose result is the first operand of a `PanelCaster`, so that a layer's activation
// and the next layer's cast never pass through memory. A warp fetches operands, two warp groups
// multiply half a tile each, and the caster's team takes the tile before. A second team
// measured no faster.

#define MEZZO_4(i) "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define MEZZO_16(i) MEZZO_4(i), MEZZO_4(i + 4), MEZZO_4(i + 8), MEZZO_4(i + 12)

struct ByteSums : GroupSums<type::bfloat16> {
  /// Starts sums = a [64, 32] b [32, 128], or += if `adds`.
  template <bool kIsGradient>
  void multiply_bytes(uint64 a, uint64 b, bool adds) {
#define MEZZO_WGMMA(type)                                                                \
  asm volatile(                                                                          \
      "{.reg .pred p; setp.ne.b32 p, %66, 0;"                                            \
      "wgmma.mma_async.sync.aligned.m64n128k32.f32." type                                \
      ".e4m3 {"                                                                          \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"   \
      "}, %64, %65, p, 1, 1;}"                                                           \
      : MEZZO_16(0), MEZZO_16(16), MEZZO_16(32), MEZZO_16(48)                            \
      : "l"(a), "l"(b), "r"(int{adds}))
    if constexpr (kIsGradient) {
      MEZZO_WGMMA("e5m2");
    } else {
      MEZZO_WGMMA("e4m3");
    }
#undef MEZZO_WGMMA
  }
};

#undef MEZZO_16
#undef MEZZO_4

/// `a` is E5M2 with kIsGradient, and all else is E4M3.
template <class Caster, bool kIsGradient, int kSharedBytes>
class ScaledGemm {
 public:
  static constexpr int kHalves = 2, kThreads = (2 * kHalves + 1) * kWarpGroup;

  struct Arguments {
    TensorMap a, b;
    const float *a_scale, *b_scale;
    /// Optional.
    const type::bfloat16* bias;
    int64 k;
    typename Caster::Arguments epilogue;
  };

  explicit ScaledGemm(const Arguments& arguments)
      : arguments_(arguments),
        shared_(aligned_shared_memory<Shared>()),
        steps_((arguments.k + kPanelRowBytes - 1) / kPanelRowBytes) {}

  void run() {
    Caster caster(arguments_.epilogue, shared_.caster);
    if (arguments_.epilogue.is_second && !caster.start()) return;
    if (threadIdx.x == 0) {
      shared_.ring.start(1, kHalves * kWarpsOfGroup);
      for (int i = 0; i < kHalves; ++i) {
        shared_.staged[i].start(kWarpGroup);
        shared_.taken[i].start(kWarpGroup);
      }
    }
    __syncthreads();
    const int group = warp_group();
    // Each thread starts with 96 registers, and those that fetch give most of theirs to the team.
    if (group < kHalves) {
      multiply(group);
    } else if (group < 2 * kHalves) {
      raise_registers<128>();
      if (!arguments_.epilogue.is_second) caster.start();
      cast(caster, group % kHalves);
    } else {
      lower_registers<24>();
      if (threadIdx.x % kWarpGroup < kWarp && is_elected()) fetch();
    }
  }

 private:
  using T = type::bfloat16;
  static constexpr int kSide = 128, kHalfRows = kSide / kHalves, kPanels = kSide / kPanelColumns;
  static_assert(Caster::kRows == kSide && Caster::kColumns == kPanelColumns);

  /// Half a tile's rows: of an operand for one step along K, or of half the product's columns.
  using Panel = PanelOf<kHalfRows>;
  struct Stage {
    Panel a[kHalves], b[kHalves];
  };
  static constexpr int kStages =
      (kSharedBytes - 2 * alignof(Panel) - sizeof(typename Caster::Shared)) / sizeof(Stage) - 1;
  struct Shared {
    Stage stages[kStages];
    Panel product[kHalves][kPanels];
    typename Caster::Shared caster;
    RingBarriers<kStages> ring;
    Barrier staged[kHalves], taken[kHalves];
  };
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);

  PanelWalk<kSide, kSide> tiles() const {
    return PanelWalk<kSide, kSide>(arguments_.epilogue.loop.length);
  }
  bool is_inside(Corner tile) const {
    return tile.row < static_cast<int>(arguments_.epilogue.rows);
  }

  void fetch() {
    unsigned turn = 0;
    for (auto walk = tiles(); is_inside(walk.corner); walk.advance()) {
      const auto [row, column] = walk.corner;
      for (int step = 0; step < steps_; ++step, ++turn) {
        Stage& stage = shared_.stages[turn % kStages];
        Barrier& fetched = shared_.ring.acquire(turn, sizeof(stage));
        arguments_.a.fetch(shared_address(stage.a), row, step * kPanelColumns, fetched);
        arguments_.b.fetch(shared_address(stage.b), column, step * kPanelColumns, fetched);
      }
    }
  }

  void multiply(int half) {
    const int lane = threadIdx.x % kWarp;
    const float scale = *arguments_.a_scale * *arguments_.b_scale;
    ByteSums sums;
    unsigned turn = 0, round = 0;
    for (auto walk = tiles(); is_inside(walk.corner); walk.advance(), ++round) {
      // Loaded now, to have arrived by the end: a pair of each panel for each lane.
      unsigned biases[kPanels] = {};
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        const int column = walk.corner.column + i * kPanelColumns + 2 * lane;
        if (arguments_.bias != nullptr && column < arguments_.epilogue.loop.length)
          biases[i] = *reinterpret_cast<const unsigned*>(arguments_.bias + column);
      }
      for (int step = 0; step < steps_; ++step, ++turn) {
        const Stage& stage = shared_.stages[turn % kStages];
        const uint64 a = describe_panels(shared_address(&stage.a[half])),
                     b = describe_panels(shared_address(stage.b));
        shared_.ring.wait_until_filled(turn);
        sums.begin();
#pragma unroll
        for (int k = 0; k < kPanelRowBytes; k += 32)
          sums.template multiply_bytes<kIsGradient>(a + k / 16, b + k / 16, step > 0 || k > 0);
        sums.end();
        sums.template wait<1>();
        if (step > 0) shared_.ring.release(turn - 1);
      }
      sums.template wait<0>();
      shared_.ring.release(turn - 1);
      shared_.taken[half].wait(round - 1);
      stage_product(sums.values, scale, biases, shared_.product[half]);
      shared_.staged[half].arrive();
    }
  }

  /// Scales, adds the bias, and rounds as a stored product is rounded.
  static void stage_product(const float (&sums)[kSide / 2], float scale,
                            const unsigned (&biases)[kPanels], Panel (&to)[kPanels]) {
    constexpr int kChunksOfRow = Caster::kAcross;
    const int lane = threadIdx.x % kWarp, row = threadIdx.x % kWarpGroup / kWarp * 16 + lane % 16;
#pragma unroll
    for (int first = 0; first < kPanels * kChunksOfRow; first += 2) {
      const int panel = first / kChunksOfRow, chunk = first % kChunksOfRow;
      unsigned pairs[4];
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const unsigned bits = __shfl_sync(~0U, biases[panel], (chunk + i / 2) * 4 + lane % 4);
        const auto [low, high] = unpack_bfloat16_pair(bits);
        const float* own = sums + 4 * first + 2 * i;
        pairs[i] = pack_pair<T>(fmaf(own[0], scale, low), fmaf(own[1], scale, high));
        pairs[i + 1] = pack_pair<T>(fmaf(own[2], scale, low), fmaf(own[3], scale, high));
      }
      store_matrices(shared_address(&to[panel]) + panel_offset(row, chunk + lane / 16), pairs);
    }
  }

  void cast(Caster& caster, int half) {
    constexpr uint64 kProduct = 1;
    typename Caster::Fetched fetched;
    const auto panel_of = [](Corner tile, int panel) {
      return Corner{tile.row, tile.column + panel * kPanelColumns};
    };
    auto walk = tiles();
    caster.template fetch<kProduct>(fetched, walk.corner);
    for (int round = 0; is_inside(walk.corner); ++round) {
      const Corner tile = walk.corner, next = walk.advance();
      shared_.staged[half].wait(round);
#pragma unroll 1
      for (int panel = 0; panel < kPanels; ++panel) {
        uint4 chunks[Caster::kChunks];
#pragma unroll
        for (int i = 0; i < Caster::kChunks; ++i) {
          const int offset = panel_offset(Caster::own_row() % kHalfRows + i,
                                          Caster::own_column() / Caster::kLanes);
          chunks[i] = *reinterpret_cast<const uint4*>(shared_.product[half][panel].bytes + offset);
        }
        const bool is_last = panel + 1 == kPanels;
        if (is_last) shared_.taken[half].arrive();
        caster.template cast<kProduct>(
            fetched, panel_of(tile, panel), is_last ? next : panel_of(tile, panel + 1),
            [&](auto& inputs, int i) { memcpy(&inputs.in0, chunks + i, sizeof(uint4)); });
      }
    }
    caster.finish();
  }

  const Arguments& arguments_;
  Shared& shared_;
  int steps_;
};

template <class Gemm>
__global__ void __launch_bounds__(Gemm::kThreads, 1)
    scaled_gemm(const __grid_constant__ typename Gemm::Arguments arguments) {
  wait_for_earlier_kernels();
  if (!arguments.epilogue.is_second) start_next_kernel();
  Gemm(arguments).run();
}
