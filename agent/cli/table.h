#pragma once

#include <rayenv/text.hpp>

namespace rayenv::agent {

// Returns the text with each control character replaced by '?'.
std::string printable(std::string text);

// Aligned columns of printable text.
class Table {
 public:
  explicit Table(Strings header) { add(std::move(header)); }

  // `notes` are printed under the row, indented.
  void add(Strings cells, Strings notes = {});
  std::string text() const;

 private:
  struct Row {
    Strings cells;
    Strings notes;
  };

  std::vector<Row> rows_;
  std::vector<size_t> widths_;
};

}  // namespace rayenv::agent
