#include "agent/config/yaml_document.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <regex>
#include <set>
#include <sstream>

namespace rayenv::agent {

// Aliases can make a short file expand without end, so the expansion is limited.
constexpr int kMostValues = 100000;
constexpr int kDeepest = 32;
constexpr uintmax_t kLargestFile = 1 << 20;
constexpr const char* kTooDeep = "values are nested more than 32 deep";
constexpr const char* kTooMany = "there are more than 100000 values";
constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";

namespace {

// Throws if the parser stops advancing. At a stray ',' yaml-cpp finds one empty document after
// another, until memory runs out.
void expect_progress(const std::string& text) {
  struct Documents : YAML::EventHandler {
    using Mark = const YAML::Mark&;
    using Text = const std::string&;
    void OnDocumentStart(Mark mark) override {
      if (std::exchange(last_start, mark.pos) != mark.pos) return;
      throw YAML::ParserException(
          mark, "unexpected character in column " + std::to_string(mark.column + 1));
    }
    void OnDocumentEnd() override {}
    void OnNull(Mark, YAML::anchor_t) override {}
    void OnAlias(Mark, YAML::anchor_t) override {}
    void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
    void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnMapEnd() override {}
    int last_start = -1;
  } documents;
  std::istringstream stream(text);
  for (YAML::Parser parser(stream); parser.HandleNextDocument(documents);) {
  }
}

// JSON escapes a character beyond U+FFFF, such as an emoji, as a surrogate pair, which yaml-cpp
// refuses.
std::string decode_surrogate_pairs(const std::string& json) {
  static const std::regex kEscape(R"(\\u[dD][89abAB]..\\u....|\\.)");
  std::string decoded;
  auto rest = json.begin();
  for (std::sregex_iterator escape(rest, json.end(), kEscape), end; escape != end; ++escape) {
    if (escape->length() == 2) continue;
    decoded.append(rest, (*escape)[0].first);
    decoded += Json::parse('"' + escape->str() + '"').get<std::string>();
    rest = (*escape)[0].second;
  }
  return decoded.append(rest, json.end());
}

}  // namespace

class YamlDocument::Converter {
 public:
  explicit Converter(YamlDocument& document) : document_(document) {}

  // NOLINTNEXTLINE(misc-no-recursion): bounded by kDeepest
  Status convert(const YAML::Node& node, const std::string& path, int depth, Json& out) {
    if (depth > kDeepest) return fail(node.Mark(), kTooDeep);
    if (++values_ > kMostValues) return fail(node.Mark(), kTooMany);
    if (node.Tag().size() > 1 && !node.Tag().starts_with(kStandardTag)) {
      return fail(node.Mark(), "the tag " + node.Tag() + " is not supported")
          .hint("write the value itself; put text that starts with '!' in quotes");
    }
    if (node.IsScalar()) out = scalar(node);
    if (node.IsSequence()) {
      out = Json::array();
      for (const auto& item : node) {
        const auto item_path = path + "[" + std::to_string(out.size()) + "]";
        RAYENV_TRY(convert(item, item_path, depth + 1, out.emplace_back()));
      }
    }
    if (node.IsMap()) {
      out = Json::object();
      RAYENV_TRY(add_members(node, path, depth, out));
    }
    return {};
  }

  Status fail(const YAML::Mark& mark, const std::string& message) const {
    return error(document_.name_ + ":" + std::to_string(std::max(mark.line, 0) + 1) + ": " +
                 message);
  }

 private:
  // Adds the members that `out` lacks: first the mapping's own, and then those merged with '<<'.
  // NOLINTNEXTLINE(misc-no-recursion): bounded by kDeepest
  Status add_members(const YAML::Node& mapping, const std::string& path, int depth, Json& out) {
    if (depth > kDeepest) return fail(mapping.Mark(), kTooDeep);
    std::set<std::string> own_keys;
    std::vector<YAML::Node> merged;
    for (const auto& member : mapping) {
      const auto& key = member.first.Scalar();
      if (key == "<<" && member.first.Tag() == "?") {
        if (!member.second.IsSequence()) merged.push_back(member.second);
        if (member.second.IsSequence()) {
          for (const auto& item : member.second) merged.push_back(item);
        }
        continue;
      }
      const auto member_path = path.empty() ? key : path + "." + key;
      if (!own_keys.insert(key).second) {
        return fail(member.first.Mark(), member_path + " is given twice");
      }
      if (out.contains(key)) {
        ++values_;
        continue;
      }
      document_.lines_[member_path] = member.first.Mark().line + 1;
      RAYENV_TRY(convert(member.second, member_path, depth + 1, out[key]));
    }
    for (const auto& source : merged) {
      if (++values_ > kMostValues) return fail(mapping.Mark(), kTooMany);
      if (!source.IsMap()) return fail(source.Mark(), "'<<' takes a mapping or a list of mappings");
      RAYENV_TRY(add_members(source, path, depth + 1, out));
    }
    return {};
  }

  static Json scalar(const YAML::Node& node) {
    const auto& text = node.Scalar();
    // yaml-cpp gives the tag "!" to a scalar in quotes.
    if (node.Tag() == "!" || node.Tag() == std::string(kStandardTag) + "str") return text;
    if (contains({"true", "yes", "on"}, to_lower(text))) return true;
    if (contains({"false", "no", "off"}, to_lower(text))) return false;
    auto number = Json::parse(text, nullptr, false);
    return number.is_number() ? number : Json(text);
  }

  YamlDocument& document_;
  int values_ = 0;
};

Result<YamlDocument> YamlDocument::read(const fs::path& path) {
  std::error_code ignored;
  if (const auto size = fs::file_size(path, ignored); !ignored && size > kLargestFile) {
    return error(path.string() + " is larger than the limit of 1MiB");
  }
  RAYENV_ASSIGN(text, read_file(path));
  // yaml-cpp does not treat a lone CR as a line ending.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  if (Json::accept(text)) text = decode_surrogate_pairs(text);
  YamlDocument document;
  document.name_ = path.string();
  document.folder_ = fs::absolute(path, ignored).parent_path();
  Converter converter(document);
  try {
    expect_progress(text);
    auto nodes = YAML::LoadAll(text);
    while (!nodes.empty() && nodes.back().IsNull()) nodes.pop_back();
    if (nodes.size() > 1) {
      return converter.fail(nodes[1].Mark(), "a second document begins").hint("remove the '---'");
    }
    if (!nodes.empty()) RAYENV_TRY(converter.convert(nodes[0], "", 0, document.json_));
  } catch (const YAML::Exception& problem) {
    // yaml-cpp reports its own limit on nesting depth as BAD_FILE.
    if (problem.msg == YAML::ErrorMsg::BAD_FILE) return converter.fail(problem.mark, kTooDeep);
    auto status = converter.fail(problem.mark, "not valid YAML: " + problem.msg);
    if (problem.msg.starts_with(YAML::ErrorMsg::INVALID_UNICODE)) {
      return status.hint("write the character itself, or escape it as in \\U0001F680");
    }
    const bool odd_space =
        text.find('\t') != std::string::npos || text.find("\xc2\xa0") != std::string::npos;
    return odd_space ? status.hint("use plain spaces in place of tabs and no-break spaces")
                     : status;
  }
  return document;
}

std::string YamlDocument::place(const std::string& path) const {
  const auto line = lines_.find(path);
  return name_ + ":" + std::to_string(line == lines_.end() ? 1 : line->second);
}

}  // namespace rayenv::agent
