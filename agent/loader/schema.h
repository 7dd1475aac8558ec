// A JSON Schema (draft 7) that a plugin has declared.
#pragma once

#include <map>
#include <memory>
#include <rayenv/value.hpp>

namespace valijson {
class Schema;
}

namespace rayenv::agent {

class Schema {
 public:
  static Result<Schema> parse(const Json& json);

  // A dict's member that is null counts as missing. A message starts with the path of the value at
  // fault, and never shows it.
  Status check(const Value& value) const;
  const Json& json() const { return json_; }

 private:
  Json json_ = Json::object();
  std::shared_ptr<const valijson::Schema> compiled_;  // Null: anything goes.
  bool has_patterns_ = false;
};

using FieldSchemas = std::map<std::string, Schema>;

// Reads a plugin's field_schemas.
Result<FieldSchemas> parse_field_schemas(const std::string& text);
// Reads the JSON object in a member of a plugin's table. Empty text is an empty object.
Result<Json> parse_declared(const std::string& text, const std::string& member);
// `spec` is a JSON object of the plugin's fields. A pattern can take for ever or overflow the
// stack, so this belongs in the plugin's process.
Status check_spec(const FieldSchemas& schemas, const std::string& spec);

}  // namespace rayenv::agent
