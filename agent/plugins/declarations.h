// The fields and options that a plugin declares.
#pragma once

#include "agent/config/config.h"
#include "agent/loader/library.h"
#include "agent/loader/schema.h"

namespace rayenv::agent {

struct Declarations {
  struct Option {
    std::string name;
    std::string description;
    std::string value;  // JSON, with secrets hidden. An unset option has its default, or "".
    bool is_set = false;
  };

  static Result<Declarations> read(const Description& description);

  Status check_options(const std::string& plugin, const PluginConfig& config) const;
  std::vector<Option> list_options(const std::string& options) const;

  Strings fields;
  FieldSchemas field_schemas;
  Strings option_names;
  Schema options_schema;
};

}  // namespace rayenv::agent
