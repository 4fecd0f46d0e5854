#pragma once

// The parts of CUB that kernels may use. The build embeds them with all that they include, so that
// running Mezzo needs no toolkit. Parsing them takes about a second for each kernel.

#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_scan.cuh>
