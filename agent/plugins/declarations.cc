#include "agent/plugins/declarations.h"

#include "agent/base/redact.h"

namespace rayenv::agent {
namespace {

Strings comma_list(const std::string& text) {
  auto names = split(text, ',');
  for (auto& name : names) name = to_utf8(std::string(trim(name)));
  return names;
}

Json without_secrets(const std::string& name, Json value, const Value& schema) {
  if (suggests_secret(name) || schema["writeOnly"].json() == true) return "***";
  if (value.is_string()) return Redactor()(value.get<std::string>());
  if (!value.is_structured()) return value;
  for (const auto& item : value.items()) {
    const auto inner = value.is_array() ? schema["items"] : schema["properties"][item.key()];
    item.value() = without_secrets(item.key(), item.value(), inner);
  }
  return value;
}

}  // namespace

Result<Declarations> Declarations::read(const Description& description) {
  Declarations read;
  read.fields = comma_list(description.fields);
  RAYENV_ASSIGN(schemas, parse_field_schemas(description.field_schemas));
  for (const auto& [field, schema] : schemas) {
    if (contains(read.fields, field)) continue;
    return error("its field_schemas has the key '" + field + "', which is not one of its fields")
        .hint("its fields are " + join(read.fields, ", "));
  }
  read.field_schemas = schemas;
  RAYENV_ASSIGN(options, parse_declared(description.options_schema, "options_schema"));
  const auto schema = Schema::parse(options);
  if (!schema.ok()) return schema.status().context("its options_schema");
  read.options_schema = *schema;
  read.option_names = comma_list(description.options);
  for (const auto& name : Value(options, "")["properties"].keys().value_or({})) {
    if (!contains(read.option_names, name)) read.option_names.push_back(name);
  }
  return read;
}

Status Declarations::check_options(const std::string& plugin, const PluginConfig& config) const {
  const auto path = "plugins." + plugin + ".options";
  const auto json = Json::parse(config.options);
  const auto status = options_schema.check({json, path});
  auto place = config.options_place;
  for (const auto& [option, line] : config.option_places) {
    const auto own = path + "." + option;
    if (!contains(option_names, option)) {
      return error(line + ": unknown key '" + own + "'").hint(suggest(option, option_names));
    }
    if (status.message().starts_with(own)) place = line;
  }
  return place.empty() ? status : status.context(place);
}

std::vector<Declarations::Option> Declarations::list_options(const std::string& options) const {
  const auto json = Json::parse(options);
  std::vector<Option> list;
  for (const auto& name : option_names) {
    const auto schema = Value(options_schema.json(), "")["properties"][name];
    const auto given = Value(json, "")[name];
    const auto value =
        given.present() ? without_secrets(name, given.json(), schema) : schema["default"].json();
    list.push_back({name, schema["description"].string().value_or(""),
                    value.is_null() ? "" : to_json_text(value), given.present()});
  }
  return list;
}

}  // namespace rayenv::agent
