#include "commands/shell.h"

namespace rayenv::shared {

std::optional<Strings> plain_words(std::string_view text) {
  const auto among = [](char c, std::string_view set) {
    return set.find(c) != std::string_view::npos;
  };
  Strings words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && among(c, " \t")) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (quote == 0 ? among(c, "'\"") : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && c == '\\' && i + 1 < text.size() && text[i + 1] != '\n') {
      words.back() += text[++i];
    } else if (quote != '\'' && among(c, quote == 0 ? "$`\\~*?[{;&|<>()#\n" : "$`\\")) {
      return std::nullopt;
    } else {
      words.back() += c;
    }
  }
  return quote == 0 ? std::optional(words) : std::nullopt;
}

}  // namespace rayenv::shared
