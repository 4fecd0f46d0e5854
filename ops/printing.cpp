#include "mezzo/ops/printing.h"

#include <cmath>
#include <iomanip>

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/ops/join.h"

namespace mezzo {
namespace {

constexpr std::string_view kTextPrefix = "tensor(";

/// The text of each value, in row-major order, and the width of a column.
struct TextCells {
  std::vector<std::string> texts;
  size_t width = 1;
};

bool sets_notation(double value) { return std::isfinite(value) && value != 0; }

TextCells real_cells(const std::vector<double>& values, const PrintOptions& options) {
  double least = HUGE_VAL, most = 0;
  bool are_whole = true;
  for (const double value : values) {
    if (!sets_notation(value)) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    are_whole &= value == std::floor(value);
  }
  const bool scientific =
      options.sci_mode.value_or(most / 1000 > least || most > 1e8 || least < 1e-4);
  TextCells cells;
  for (const double value : values) {
    const std::string& text = cells.texts.emplace_back(
        concat(scientific ? std::scientific : std::fixed, std::showpoint,
               std::setprecision(are_whole && !scientific ? 0 : options.precision),
               std::isnan(value) ? std::abs(value) : value));
    if (sets_notation(value)) cells.width = std::max(cells.width, text.size());
  }
  return cells;
}

TextCells cells_of(const Tensor& x, const PrintOptions& options) {
  if (is_floating(x.dtype())) return real_cells(to_vector<double>(x), options);
  TextCells cells;
  for (const int64_t value : to_vector<int64_t>(x)) {
    const char* truth = value != 0 ? "True" : "False";
    cells.texts.push_back(x.dtype() == kBool ? truth : std::to_string(value));
    cells.width = std::max(cells.width, cells.texts.back().size());
  }
  return cells;
}

class NestedText {
 public:
  NestedText(Tensor x, const PrintOptions& options) : options_(options) {
    const bool is_large = static_cast<double>(x.numel()) > options.threshold;
    const int64_t edge = options.edgeitems;
    for (int d = 0; d < x.dim(); ++d) {
      is_cut_.push_back(is_large && x.size(d) > 2 * edge);
      if (is_cut_[d]) x = cat({x.narrow(d, 0, edge), x.narrow(d, -edge, edge)}, d);
    }
    shape_ = x.shape();
    cells_ = cells_of(x, options);
  }

  /// The next entry of the dimension before `dim`.
  std::string take(int dim) {
    if (dim == shape_.size())
      return concat(std::setw(static_cast<int>(cells_.width)), cells_.texts[next_++]);
    std::vector<std::string> parts(shape_[dim]);
    for (std::string& part : parts) part = take(dim + 1);
    const int inner = shape_.size() - dim - 1;
    if (is_cut_[dim]) parts.insert(parts.begin() + options_.edgeitems, inner > 0 ? "..." : " ...");

    const int64_t indent = std::ssize(kTextPrefix) + dim;
    const int64_t fitting = (options_.linewidth - indent) / static_cast<int64_t>(cells_.width + 2);
    const size_t per_line = inner > 0 ? 1 : std::max<int64_t>(fitting, 1);
    const std::string line_break =
        ',' + std::string(std::max(inner, 1), '\n') + std::string(indent + 1, ' ');
    std::string text = "[";
    for (size_t i = 0; i < parts.size(); ++i) {
      if (i > 0) text += i % per_line == 0 ? line_break : ", ";
      text += parts[i];
    }
    return text + ']';
  }

 private:
  const PrintOptions& options_;
  std::vector<bool> is_cut_;
  Shape shape_;
  TextCells cells_;
  size_t next_ = 0;
};

std::vector<std::string> notes_on(const Tensor& x, std::string_view dtype_name) {
  std::vector<std::string> notes;
  if (x.is_cuda()) notes.push_back(concat("device='", x.device(), '\''));
  if (x.numel() == 0 && x.dim() != 1) {
    const std::string sizes = concat(x.shape());
    notes.push_back(concat("size=(", sizes.substr(1, sizes.size() - 2), ')'));
  }
  const bool shows = x.numel() > 0 && (x.dtype() == kInt64 || x.dtype() == kBool);
  if (x.dtype() != default_dtype() && !shows)
    notes.push_back(concat("dtype=", dtype_name.empty() ? name_of(x.dtype()) : dtype_name));
  if (!is_leaf(x)) {
    notes.push_back(concat("grad_fn=<", name_of_node(*autograd::edge_of(x).node), '>'));
  } else if (x.requires_grad()) {
    notes.emplace_back("requires_grad=True");
  }
  return notes;
}

}  // namespace

PrintOptions& print_options() {
  static PrintOptions options;
  return options;
}

std::string to_string(const Tensor& x, std::string_view dtype_name) {
  if (!x.defined()) return "tensor(undefined)";
  const PrintOptions& options = print_options();
  std::string text =
      concat(kTextPrefix, x.numel() == 0 ? "[]" : NestedText(x.detach(), options).take(0));
  for (const std::string& note : notes_on(x, dtype_name)) {
    const size_t line = text.size() - (text.rfind('\n') + 1);
    const bool fits = static_cast<int64_t>(line + note.size() + 4) <= options.linewidth;
    text += (fits ? ", " : ",\n" + std::string(kTextPrefix.size(), ' ')) + note;
  }
  return text + ')';
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x); }

std::ostream& operator<<(std::ostream& out, Scalar value) {
  return is_floating(value.dtype()) ? out << value.to<double>() : out << value.to<int64_t>();
}

std::string name_of_node(const autograd::Node& node) {
  if (node.leaf.defined()) return "AccumulateGrad";
  std::string name;
  bool starts_word = true;
  for (const char letter : std::string_view(node.name)) {
    if (letter != '_') name += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_';
  }
  return name + "Backward";
}

}  // namespace mezzo
