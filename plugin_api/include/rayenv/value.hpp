// Typed reads of a spec or of options, with errors that name the field.
#pragma once

#include <nlohmann/json.hpp>
#include <rayenv/quantity.hpp>
#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv {

using Json = nlohmann::json;

// A view of one JSON value and of the path that leads to it. The document must outlive the view.
// Error messages give a wrong value's type and not the value, which may be a secret.
class Value {
 public:
  Value(const Json& json, std::string path) : json_(&json), path_(std::move(path)) {}

  const Json& json() const { return *json_; }
  const std::string& path() const { return path_; }
  // Returns false for null. A missing member also reads as null.
  bool present() const { return !json_->is_null(); }

  Value operator[](const std::string& key) const {
    static const Json kMissing;
    const auto member = json_->find(key);
    return {member == json_->end() ? kMissing : *member, path_.empty() ? key : path_ + "." + key};
  }

  Result<std::string> string() const {
    if (!json_->is_string()) return expected("a string");
    return json_->get<std::string>();
  }
  // Returns the index of this string in `words`, ignoring the string's case. `words` are lower
  // case.
  Result<size_t> choice(const Strings& words) const {
    RAYENV_ASSIGN(word, string());
    const auto found = std::find(words.begin(), words.end(), to_lower(word));
    if (found != words.end()) return static_cast<size_t>(found - words.begin());
    return error(path_ + " cannot be '" + word + "'").hint(suggest(word, words));
  }
  Result<bool> boolean() const {
    if (!json_->is_boolean()) return expected("true or false");
    return json_->get<bool>();
  }
  Result<int64_t> integer(int64_t min, int64_t max) const {
    const auto wanted = "a whole number from " + std::to_string(min) + " to " + std::to_string(max);
    // Accept a number in quotes, which templating tools and shells often produce.
    const auto value =
        json_->is_string() ? Json::parse(json_->get<std::string>(), nullptr, false) : *json_;
    if (!value.is_number()) return expected(wanted);
    const auto number = value.get<double>();
    if (number != std::floor(number) || number < static_cast<double>(min) ||
        number > static_cast<double>(max)) {
      return error(path_ + " must be " + wanted + ", but is " + value.dump());
    }
    return value.get<int64_t>();
  }
  // See parse_size and parse_cpus.
  Result<uint64_t> size_bytes() const { return quantity(parse_size, R"(a size such as "512Mi")"); }
  Result<double> cpus() const { return quantity(parse_cpus, R"(a number, or text like "500m")"); }

  Result<std::vector<Value>> list() const {
    if (!json_->is_array()) return expected("a list");
    std::vector<Value> items;
    for (const auto& item : *json_) {
      items.emplace_back(item, path_ + "[" + std::to_string(items.size()) + "]");
    }
    return items;
  }
  Result<Strings> strings() const {
    if (!json_->is_array()) return expected("a list of strings");
    RAYENV_ASSIGN(items, list());
    Strings texts;
    for (const auto& item : items) {
      RAYENV_ASSIGN(text, item.string());
      texts.push_back(std::move(text));
    }
    return texts;
  }
  // Returns an object's keys, sorted.
  Result<Strings> keys() const {
    if (!json_->is_object()) return expected("a dict");
    Strings names;
    for (auto member = json_->begin(); member != json_->end(); ++member) {
      names.push_back(member.key());
    }
    return names;
  }
  // Fails unless this value is an object whose keys are all in `known`.
  Status only_keys(const Strings& known) const {
    RAYENV_ASSIGN(names, keys());
    for (const auto& name : names) {
      if (!contains(known, name)) {
        return error("unknown key '" + name + "' in " + path_).hint(suggest(name, known));
      }
    }
    return {};
  }

  // Returns the error for a value of the wrong type.
  Status expected(const std::string& what) const {
    const char* found = json_->is_null()      ? "missing"
                        : json_->is_object()  ? "a dict"
                        : json_->is_array()   ? "a list"
                        : json_->is_string()  ? "a string"
                        : json_->is_boolean() ? "a boolean"
                                              : "a number";
    return error(path_ + " must be " + what + ", but is " + found);
  }

 private:
  template <class T>
  Result<T> quantity(Result<T> (*parse)(std::string_view), const std::string& what) const {
    if (!json_->is_string() && !json_->is_number()) return expected(what);
    auto parsed = parse(json_->is_string() ? json_->get<std::string>() : json_->dump());
    if (!parsed.ok()) return parsed.status().context(path_);
    return parsed;
  }

  const Json* json_;
  std::string path_;
};

// Serializes JSON, and replaces any bytes that are not UTF-8. A plain dump() would throw on them.
inline std::string to_json_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rayenv
