#include <iomanip>
#include <map>

#include "mezzo/core/block_pool.h"
#include "mezzo/profiler/averages.h"

namespace mezzo::profiler {
namespace {

using Measure = double (*)(const Average&);

template <auto kMember>
double total(const Average& row) {
  return static_cast<double>(row.*kMember);
}

Measure measure_called(std::string name) {
  static const std::map<std::string, Measure> kMeasures = {
      {"busy_time", total<&Average::busy_time>},
      {"bytes", total<&Average::bytes>},
      {"count", total<&Average::count>},
      {"cpu_time", mean<&Average::cpu_time_total>},
      {"cpu_time_total", total<&Average::cpu_time_total>},
      {"device_time", mean<&Average::device_time_total>},
      {"device_time_total", total<&Average::device_time_total>},
      {"flops", total<&Average::flops>},
      {"new_bytes", total<&Average::new_bytes>},
      {"self_cpu_time_total", total<&Average::self_cpu_time_total>},
      {"self_device_time_total", total<&Average::self_device_time_total>}};
  // PyTorch's other spellings.
  if (const size_t at = name.find("cuda"); at != std::string::npos) name.replace(at, 4, "device");
  if (name.ends_with("_memory_usage")) name = "new_bytes";
  if (const auto found = kMeasures.find(name); found != kMeasures.end()) return found->second;
  std::string known;
  for (const auto& entry : kMeasures) known += (known.empty() ? "" : ", ") + entry.first;
  fail<ValueError>("table: cannot sort by '", name, "'; choose from ", known);
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

size_t width_of(const std::string& text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

/// One line of at most `width` characters, none of which can steer a terminal.
std::string cell_of(std::string text, size_t width) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  if (width_of(text) <= width) return text;
  while (!text.empty() && width_of(text) + 3 > width) {
    while (text.size() > 1 && continues_character(text.back())) text.pop_back();
    text.pop_back();
  }
  return text + "...";
}

std::string time_or_blank(double time) { return time > 0 ? format_time(time) : ""; }

std::string size_or_blank(int64_t bytes) {
  if (bytes == 0) return "";
  return bytes < (1 << 20) ? concat(ceil_div(bytes, 1 << 10), " KiB") : format_bytes(bytes);
}

std::string percentage(double part, double whole) {
  return part > 0 ? concat(std::fixed, std::setprecision(1), 100 * part / whole, '%') : "";
}

/// As in "412 T (39%)": what was done in a second, and how near that is to the device's limit.
std::string rate(int64_t amount, double floor, double time) {
  if (amount == 0 || time <= 0) return "";
  const double giga = static_cast<double>(amount) / time / 1e3;
  const double shown = giga >= 1e3 ? giga / 1e3 : giga;
  return concat(std::fixed, std::setprecision(shown < 10 ? 2 : 0), shown, giga >= 1e3 ? " T" : " G",
                " (", std::setprecision(0), 100 * floor / time, "%)");
}

std::string shapes_of(const Average& row) {
  std::string text;
  for (const Shape& shape : row.input_shapes) text += concat(text.empty() ? "" : ", ", shape);
  return text;
}

std::string kernel_of(const Average& row) {
  if (row.kernels.empty()) return "";
  const std::string& name = row.kernels[0].first;
  return name.substr(name.starts_with("void ") ? 5 : 0);
}

std::string tensor_cores_of(const Average& row) {
  if (!row.uses_tensor_cores) return "";
  return *row.uses_tensor_cores ? "yes" : "no";
}

enum class Align : uint8_t { kLeft, kRight };

/// Columns in which every cell is empty are left out.
class Grid {
 public:
  Grid(std::vector<const Average*> rows, size_t most_width)
      : rows_(std::move(rows)), most_width_(most_width), lines_(rows_.size() + 2) {}

  void add(const std::string& title, Align align,
           const std::function<std::string(const Average&)>& text_of) {
    std::vector<std::string> cells = {title, ""};
    size_t width = 0;
    for (const Average* row : rows_) {
      const std::string text = text_of(*row);
      cells.push_back(align == Align::kLeft ? cell_of(text, most_width_) : text);
      width = std::max(width, width_of(cells.back()));
    }
    if (width == 0) return;
    width = std::max(width, title.size());
    cells[1].assign(width, '-');
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(width - width_of(cells[i]), ' ');
      lines_[i] += (align == Align::kLeft ? cells[i] + padding : padding + cells[i]) + "  ";
    }
  }

  std::string text() const {
    std::string text;
    for (const std::string& line : lines_)
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    return text;
  }

 private:
  std::vector<const Average*> rows_;
  size_t most_width_;
  std::vector<std::string> lines_;
};

}  // namespace

std::string Averages::table(const TableOptions& options) const {
  const Measure measure = measure_called(options.sort_by);
  if (empty()) return "No op ran.\n";
  std::vector<const Average*> rows;
  double host = 0, device = 0, busy = 0;
  for (const Average& row : *this) {
    rows.push_back(&row);
    host += row.self_cpu_time_total;
    device += row.self_device_time_total;
    busy += row.busy_time;
  }
  std::ranges::stable_sort(rows, std::greater(), [&](const Average* row) { return measure(*row); });
  if (options.row_limit >= 0 && options.row_limit < std::ssize(rows))
    rows.resize(options.row_limit);

  using Row = const Average&;
  constexpr Align kLeft = Align::kLeft, kRight = Align::kRight;
  Grid grid(std::move(rows), options.most_name_width);
  grid.add("Name", kLeft, &Average::key);
  grid.add("Module", kLeft, &Average::module);
  grid.add("Calls", kRight, [](Row row) { return std::to_string(row.count); });
  grid.add("Share", kRight, [&](Row row) { return percentage(row.busy_time, busy); });
  grid.add("Self GPU", kRight, [](Row row) { return time_or_blank(row.self_device_time_total); });
  grid.add("GPU total", kRight, [](Row row) { return time_or_blank(row.device_time_total); });
  grid.add("Self CPU", kRight, [](Row row) { return time_or_blank(row.self_cpu_time_total); });
  grid.add("CPU total", kRight, [](Row row) { return time_or_blank(row.cpu_time_total); });
  grid.add("FLOP/s", kRight,
           [](Row row) { return rate(row.flops, row.arithmetic_floor, row.busy_time); });
  grid.add("Bytes/s", kRight,
           [](Row row) { return rate(row.bytes, row.memory_floor, row.busy_time); });
  if (options.shows_memory) {
    grid.add("Allocated", kRight, [](Row row) { return size_or_blank(row.new_bytes); });
  }
  grid.add("Tensor cores", kLeft, tensor_cores_of);
  grid.add("Input shapes", kLeft, shapes_of);
  grid.add("Kernel", kLeft, kernel_of);
  return grid.text() + "Self CPU time total: " + format_time(host) + '\n' +
         (device > 0 ? "Self GPU time total: " + format_time(device) + '\n' : "");
}

}  // namespace mezzo::profiler
