// Formats the output of the `rayenv` command.
#pragma once

#include <rayenv/value.hpp>

namespace rayenv::agent {

using OrderedJson = nlohmann::ordered_json;

// Returns the text that --json prints. Bytes that are not UTF-8, as in a path, are replaced.
template <class AnyJson = OrderedJson>
std::string pretty_json(const AnyJson& json) {
  return json.dump(2, ' ', false, AnyJson::error_handler_t::replace) + "\n";
}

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
