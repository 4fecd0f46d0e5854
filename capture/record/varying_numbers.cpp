#include "mezzo/capture/record/varying_numbers.h"

#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

class EachNumber : public Fields {
 public:
  explicit EachNumber(std::function<void(Operand&)> visit) : visit_(std::move(visit)) {}

 private:
  void on_tensor(Tensor& /*tensor*/, Access /*access*/) override {}
  void on_number(Operand& number) override { visit_(number); }

  std::function<void(Operand&)> visit_;
};

}  // namespace

VaryingNumbers::VaryingNumbers(std::vector<int64_t> numbers)
    : constants_(std::move(numbers)), input_of_(constants_.size(), kConstant) {}

bool VaryingNumbers::admits(const std::vector<int64_t>& numbers) const {
  if (numbers.size() != constants_.size()) return false;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const int input = input_of_[i];
    if (numbers[i] != (input == kConstant ? constants_[i] : numbers[first_of_input_[input]]))
      return false;
  }
  return true;
}

void VaryingNumbers::widen(const std::vector<int64_t>& numbers) {
  if (admits(numbers)) return;
  // Each widening costs a compilation, so numbers that keep starting to vary all become inputs.
  constexpr int kMostWidenings = 4;
  const bool takes_all = ++widenings_ > kMostWidenings;
  std::map<std::array<int64_t, 3>, int> inputs;
  first_of_input_.clear();
  for (size_t i = 0; i < numbers.size(); ++i) {
    int& input = input_of_[i];
    if (!takes_all && input == kConstant && numbers[i] == constants_[i]) continue;
    const std::array<int64_t, 3> history = {takes_all ? static_cast<int64_t>(i) : input,
                                            constants_[i], numbers[i]};
    const auto [entry, is_new] = inputs.try_emplace(history, static_cast<int>(inputs.size()));
    if (is_new) first_of_input_.push_back(i);
    input = entry->second;
  }
}

void VaryingNumbers::substitute(std::vector<Primitive>& primitives, const Tensor& inputs) const {
  auto next = input_of_.begin();
  EachNumber substitution([&](Operand& number) {
    const int input = *next++;
    if (input == kConstant) return;
    const DType dtype = is_floating(number.scalar.dtype()) ? kFloat64 : kInt64;
    number = Tensor(inputs.storage(), dtype, {{}, {}, input});
  });
  for (Primitive& primitive : primitives) visit_fields(primitive, substitution);
}

void VaryingNumbers::upload(const std::vector<int64_t>& numbers, const Tensor& inputs,
                            std::vector<int64_t>& holds, prim::MapEach& maps) const {
  const bool is_first = holds.empty();
  holds.resize(count());
  for (size_t input = 0; input < count(); ++input) {
    const int64_t bits = numbers[first_of_input_[input]];
    if (std::exchange(holds[input], bits) == bits && !is_first) continue;
    maps.maps.push_back({value_of(bits), {views::select(inputs, 0, static_cast<int64_t>(input))}});
  }
}

}  // namespace mezzo::capturing
