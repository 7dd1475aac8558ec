#include "keys/requirements.h"

#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <charconv>

namespace rayenv::shared {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t'; }

// Like pip, reads a file as UTF-16 if it starts with that encoding's byte order mark.
std::string without_byte_order_mark(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) return text.substr(3);
  const bool is_big_endian = text.starts_with("\xfe\xff");
  if (!is_big_endian && !text.starts_with("\xff\xfe")) return text;
  std::u16string wide;
  for (size_t i = 2; i + 1 < text.size(); i += 2) {
    const auto* unit = reinterpret_cast<const unsigned char*>(&text[i]);
    wide.push_back(is_big_endian ? boost::endian::load_big_u16(unit)
                                 : boost::endian::load_little_u16(unit));
  }
  return boost::locale::conv::utf_to_utf<char>(wide);
}

// Returns the first position of `what` that is at the line's start or after a space.
size_t find_word(std::string_view line, char what) {
  for (size_t at = line.find(what); at != std::string::npos; at = line.find(what, at + 1)) {
    if (at == 0 || is_space(line[at - 1])) return at;
  }
  return std::string::npos;
}

// Returns the NAME of the ${NAME} that starts at `at`, or "".
std::string name_at(std::string_view text, size_t at) {
  const auto end = text.find_first_of("$}\n", at + 2);
  return end != std::string::npos && text[end] == '}'
             ? std::string(text.substr(at + 2, end - at - 2))
             : "";
}

bool has_commit(std::string_view url) {
  url = url.substr(0, url.find('#'));
  const auto revision = url.substr(url.rfind('@') + 1);
  return revision.size() >= 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

Strings logical_lines(std::string text) {
  text = without_byte_order_mark(std::move(text));
  std::ranges::replace(text, '\r', '\n');
  Strings lines;
  std::string joined;
  for (const auto& line : split(text + "\n ", '\n')) {
    joined += line;
    if (joined.ends_with('\\') && !trim(line).starts_with('#')) {
      joined.pop_back();
      continue;
    }
    joined.resize(std::min(joined.size(), find_word(joined, '#')));
    if (!trim(joined).empty()) lines.emplace_back(trim(joined));
    joined.clear();
  }
  return lines;
}

Strings named_variables(std::string_view text) {
  Strings names;
  for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 2)) {
    if (const auto name = name_at(text, at); !name.empty()) names.push_back(name);
  }
  return names;
}

std::string expand_names(std::string_view line, const Variables& variables) {
  constexpr size_t kLongest = 1 << 20;  // No path or URL is longer.
  std::string out;
  for (size_t at = line.find("${"); at != std::string::npos && out.size() < kLongest;
       at = line.find("${")) {
    const auto variable = variables.find(name_at(line, at));
    const bool is_set = variable != variables.end();
    out.append(line.substr(0, at)).append(is_set ? variable->second : "${");
    line.remove_prefix(at + (is_set ? variable->first.size() + 3 : 2));
  }
  return out += line;
}

Strings words_of(std::string_view line) {
  Strings words(1);
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '\\' && quote != '\'' && i + 1 < line.size()) {
      words.back() += line[++i];
    } else if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && is_space(c)) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

Requirement Requirement::parse(std::string_view text) {
  Requirement parsed;
  const auto options = std::min(find_word(text, '-'), text.size());
  parsed.options = words_of(text.substr(options));
  text = text.substr(0, options);
  // A URL may contain a ';', so a marker after a URL needs a space next to its ';'.
  const bool has_url = text.find("://") != std::string::npos;
  const auto marker = has_url ? std::min(text.find("; "), text.find(" ;")) : text.find(';');
  if (marker != std::string::npos) parsed.marker = trim(text.substr(text.find(';', marker) + 1));
  text = trim(text.substr(0, marker));
  parsed.text = text;

  size_t end = 0;
  while (end < text.size() && (std::isalnum(static_cast<unsigned char>(text[end])) != 0 ||
                               std::string_view("-_.").find(text[end]) != std::string::npos)) {
    ++end;
  }
  auto rest = trim(text.substr(end));
  if (rest.starts_with('['))
    rest = trim(rest.substr(std::min(rest.find(']'), rest.size() - 1) + 1));
  const bool is_named =
      end > 0 && !text.starts_with('.') &&
      (rest.empty() || std::string_view("@=<>!~(").find(rest[0]) != std::string::npos);
  if (is_named) {
    parsed.name = to_lower(std::string(text.substr(0, end)));
    std::ranges::replace_if(
        parsed.name, [](char c) { return c == '_' || c == '.'; }, '-');
  }
  parsed.location = !is_named ? text : rest.starts_with('@') ? trim(rest.substr(1)) : "";
  if (parsed.location.ends_with(']')) {
    parsed.location = parsed.location.substr(0, parsed.location.rfind('['));
  }
  const auto is_hash = [](const std::string& word) { return word.starts_with("--hash"); };
  parsed.is_fixed =
      !parsed.location.empty() &&
      (has_commit(parsed.location) || parsed.location.find("sha256=") != std::string::npos ||
       std::ranges::any_of(parsed.options, is_hash));
  return parsed;
}

std::optional<fs::path> local_path(std::string location) {
  if (!to_lower(location).starts_with("file:")) {
    return location.find("://") == std::string::npos ? std::optional(location) : std::nullopt;
  }
  location = location.substr(5, std::min<size_t>(location.find('#') - 5, 65536));
  if (location.starts_with("//")) location.erase(0, location.find('/', 2));
  for (size_t at = location.find('%'); at != std::string::npos; at = location.find('%', at + 1)) {
    unsigned byte = 0;
    const char* end = location.data() + std::min(at + 3, location.size());
    if (std::from_chars(location.data() + at + 1, end, byte, 16).ptr == end && byte != 0) {
      location.replace(at, 3, 1, static_cast<char>(byte));
    }
  }
  return location;
}

}  // namespace rayenv::shared
