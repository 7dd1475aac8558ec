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

  // Validates a value. A dict's member that is null counts as missing. An error starts with the
  // path of the invalid value, and never includes the value itself.
  Status check(const Value& value) const;
  const Json& json() const { return json_; }

 private:
  Json json_ = Json::object();
  std::shared_ptr<const valijson::Schema> compiled_;  // If null, every value is valid.
  bool has_patterns_ = false;
};

using FieldSchemas = std::map<std::string, Schema>;

// Reads a plugin's field_schemas.
Result<FieldSchemas> parse_field_schemas(const std::string& text);
// Reads the JSON object in a member of a plugin's table. Empty text is an empty object.
Result<Json> parse_declared(const std::string& text, const std::string& member);
// Validates `spec`, a JSON object of the plugin's fields. Matching a pattern can take for ever or
// overflow the stack, so call this in the plugin's process.
Status check_spec(const FieldSchemas& schemas, const std::string& spec);

}  // namespace rayenv::agent
