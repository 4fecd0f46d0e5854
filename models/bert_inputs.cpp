#include "mezzo/models/bert_inputs.h"

#include <bit>
#include <numeric>

#include "mezzo/core/copy.h"

namespace mezzo::models {
namespace {

/// Smaller steps than this would save a GPU no time.
constexpr int64_t kLeastStep = 64;

}  // namespace

int64_t bucket_for(int64_t count) {
  const auto doubling = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(count, 1)));
  return round_up(std::max<int64_t>(count, 1), std::max(kLeastStep, doubling / 4));
}

Tensor end_to_end(const Sentences& sentences, int64_t filler, Device device) {
  std::vector<int64_t> all;
  for (const auto& sentence : sentences) all.insert(all.end(), sentence.begin(), sentence.end());
  all.resize(bucket_for(std::ssize(all)), filler);
  return tensor(all, device);
}

BertInputs pack(const Sentences& input_ids, const Sentences& token_type_ids, Device device) {
  MEZZO_CHECK_AS(ValueError, !input_ids.empty(), "pack: there are no sentences");
  const bool has_types = !token_type_ids.empty();
  MEZZO_CHECK_AS(ValueError,
                 !has_types || std::ranges::equal(input_ids, token_type_ids, {}, std::ranges::size,
                                                  std::ranges::size),
                 "pack: token_type_ids must have one entry for each of input_ids");
  std::vector<int32_t> starts = {0};
  Sentences positions;
  size_t longest = kLeastStep;
  for (const auto& sentence : input_ids) {
    MEZZO_CHECK_AS(ValueError, !sentence.empty(), "pack: sentence ", positions.size(), " is empty");
    starts.push_back(starts.back() + static_cast<int32_t>(sentence.size()));
    longest = std::max(longest, sentence.size());
    auto& counted = positions.emplace_back(sentence.size());
    std::iota(counted.begin(), counted.end(), 0);
  }
  return {.input_ids = end_to_end(input_ids, 0, device),
          .token_type_ids = has_types ? end_to_end(token_type_ids, 0, device) : Tensor(),
          .position_ids = end_to_end(positions, 0, device),
          .packing = {tensor(starts, device), static_cast<int64_t>(std::bit_ceil(longest))}};
}

}  // namespace mezzo::models
