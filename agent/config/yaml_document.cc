#include "agent/config/yaml_document.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <sstream>

namespace rayenv::agent {

// Aliases can make a short file endless.
constexpr int kMostValues = 100000;
constexpr int kDeepest = 32;
constexpr uintmax_t kLargestFile = 1 << 20;
constexpr const char* kTooDeep = "values are nested more than 32 deep";

namespace {

// At a stray ',' yaml-cpp finds one empty document after another, until memory runs out.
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

}  // namespace

class YamlDocument::Converter {
 public:
  explicit Converter(YamlDocument& document) : document_(document) {}

  // NOLINTNEXTLINE(misc-no-recursion): bounded by kDeepest
  Status convert(const YAML::Node& node, const std::string& path, int depth, Json& out) {
    if (depth > kDeepest) return fail(node.Mark(), kTooDeep);
    if (++values_ > kMostValues) return fail(node.Mark(), "there are more than 100000 values");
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
      for (const auto& member : node) {
        const auto& key = member.first.Scalar();
        const auto member_path = path.empty() ? key : path + "." + key;
        if (out.contains(key)) return fail(member.first.Mark(), member_path + " is given twice");
        document_.lines_[member_path] = member.first.Mark().line + 1;
        RAYENV_TRY(convert(member.second, member_path, depth + 1, out[key]));
      }
    }
    return {};
  }

  Status fail(const YAML::Mark& mark, const std::string& message) const {
    return error(document_.name_ + ":" + std::to_string(std::max(mark.line, 0) + 1) + ": " +
                 message);
  }

 private:
  static Json scalar(const YAML::Node& node) {
    const auto& text = node.Scalar();
    if (node.Tag() != "?") return text;  // Quoted, or tagged.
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
  // yaml-cpp does not take a lone CR for a line's end.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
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
    // So yaml-cpp words its own bound on depth.
    if (problem.msg == YAML::ErrorMsg::BAD_FILE) return converter.fail(problem.mark, kTooDeep);
    auto status = converter.fail(problem.mark, "not valid YAML: " + problem.msg);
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
