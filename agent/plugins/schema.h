// A JSON Schema (draft 7) that a plugin has declared.
#pragma once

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

}  // namespace rayenv::agent
