#include "agent/cli/table.h"

namespace rayenv::agent {

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return text;
}

void Table::add(Strings cells, Strings notes) {
  widths_.resize(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].empty()) cells[i] = "-";
    widths_[i] = std::max(widths_[i], cells[i].size());
  }
  rows_.push_back({std::move(cells), std::move(notes)});
}

std::string Table::text() const {
  std::string text;
  for (const auto& [cells, notes] : rows_) {
    for (size_t i = 0; i < cells.size(); ++i) {
      text += printable(cells[i]);
      text += i + 1 < cells.size() ? std::string(widths_[i] - cells[i].size() + 2, ' ') : "\n";
    }
    for (const auto& note : notes) text += "    " + printable(note) + "\n";
  }
  return text;
}

}  // namespace rayenv::agent
