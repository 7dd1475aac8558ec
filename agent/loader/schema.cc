#include "agent/loader/schema.h"

#include <pthread.h>

#include <future>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

namespace rayenv::agent {
namespace {

using valijson::adapters::NlohmannJsonAdapter;

constexpr int kDeepest = 50;
// std::regex recurses for each character, so a long text would overflow the stack.
constexpr size_t kLongestMatched = 4096;
// Even for a shorter text, a pattern with several groups needs more than a thread's usual stack.
constexpr size_t kMatchingStack = size_t{256} << 20;

Status on_large_stack(std::packaged_task<Status()> task) {
  const auto run = [](void* given) -> void* {
    (*static_cast<decltype(task)*>(given))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kMatchingStack);
  pthread_t thread{};
  const int failure = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), "pthread_create");
  pthread_join(thread, nullptr);
  return task.get_future().get();
}

template <class Test>
bool any_within(const Json& json, const Test& test, const std::string& key = "") {
  if (test(key, json)) return true;
  if (!json.is_structured()) return false;
  for (const auto& item : json.items()) {
    if (any_within(item.value(), test, json.is_object() ? item.key() : "")) return true;
  }
  return false;
}

// Drops null members, and turns a number such as 2.0 into an integer, as draft 7 treats it.
Json normalized(Json json) {
  if (json.is_number_float() && std::abs(json.get<double>()) < 0x1p53) {
    const auto whole = json.get<int64_t>();
    if (json == whole) return whole;
  }
  if (!json.is_structured()) return json;
  for (auto item = json.begin(); item != json.end();) {
    *item = normalized(std::move(*item));
    item = json.is_object() && item->is_null() ? json.erase(item) : std::next(item);
  }
  return json;
}

// Returns the schema's types in words, such as "a string or a list".
std::string type_words(const Value& schema) {
  static const std::map<std::string, std::string> kWords{
      {"object", "a dict"},   {"array", "a list"},           {"string", "a string"},
      {"number", "a number"}, {"integer", "a whole number"}, {"boolean", "true or false"}};
  Strings words;
  for (const auto& type :
       schema["type"].strings().value_or({schema["type"].string().value_or("")})) {
    if (kWords.contains(type)) words.push_back(kWords.at(type));
  }
  return words.empty() ? "given" : join(words, " or ");
}

Status with_description(const Status& status, const Value& schema) {
  const auto description = schema["description"].string();
  return description.ok() ? status.hint(*description) : status;
}

std::shared_ptr<valijson::Schema> compile(const Json& schema) {
  auto compiled = std::make_shared<valijson::Schema>();
  valijson::SchemaParser().populateSchema(NlohmannJsonAdapter(schema), *compiled);
  return compiled;
}

bool fits(const Json& schema, const Value& value) {
  return valijson::Validator().validate(*compile(schema), NlohmannJsonAdapter(value.json()),
                                        nullptr);
}

// valijson's error has the place of the fault, but not the keyword. So the keywords at that place
// are tried one by one, to return an error that also says what would be valid.
Status explain(Value value, Value schema, const valijson::ValidationResults::Error& fault) {
  const auto breaks = [&](const char* keyword) {
    return schema[keyword].present() && !fits({{keyword, schema[keyword].json()}}, value);
  };
  for (size_t i = 1;; ++i) {  // The context is "<root>", "[key]", "[0]"...
    while (breaks("allOf")) {
      RAYENV_ASSIGN(parts, schema["allOf"].list());
      schema =
          *std::ranges::find_if(parts, [&](const auto& part) { return !fits(part.json(), value); });
    }
    // The alternative that failed first may not be the alternative that the user meant.
    if (breaks("anyOf") || breaks("oneOf")) {
      return with_description(
          error(value.path() + " must have one of the forms that its schema allows"), schema);
    }
    if (i >= fault.context.size()) break;
    const auto step = fault.context[i].substr(1, fault.context[i].size() - 2);
    if (const auto items = value.list(); items.ok()) {
      value = items->at(std::stoul(step));
      schema = schema["items"];
    } else {
      value = value[step];
      const auto named = schema["properties"][step];
      schema = named.present() || schema["patternProperties"].present()
                   ? named
                   : schema["additionalProperties"];
    }
  }
  if (breaks("enum")) {
    return error(value.path() + " must be one of " + to_json_text(schema["enum"].json()));
  }
  if (breaks("type")) {
    const auto wrong = value.expected(type_words(schema));
    const bool unquoted = schema["type"].json() == "string" && !value.json().is_structured();
    return unquoted ? wrong.hint("put the value in quotes") : with_description(wrong, schema);
  }
  if (value.json().is_object()) {
    if (schema["additionalProperties"].json() == false && !schema["patternProperties"].present()) {
      RAYENV_TRY(value.only_keys(schema["properties"].keys().value_or({})));
    }
    for (const auto& key : schema["required"].strings().value_or({})) {
      const auto wanted = schema["properties"][key];
      if (value[key].present()) continue;
      return with_description(value[key].expected(type_words(wanted)), wanted);
    }
  }
  auto cause = to_lower(fault.description.substr(0, 1)) + fault.description.substr(1);
  if (cause.ends_with('.')) cause.pop_back();
  if (cause.ends_with(".000000")) cause.resize(cause.size() - 7);
  if (breaks("pattern")) cause = "it must match " + to_json_text(schema["pattern"].json());
  return with_description(error(value.path() + " is not valid: " + cause), schema);
}

}  // namespace

Result<Schema> Schema::parse(const Json& json) {
  if (!json.is_object()) return Value(json, "a schema").expected("a dict");
  // A $ref that leads back to itself would overflow the agent's stack.
  if (any_within(json, [](const auto& key, const Json&) { return key == "$ref"; })) {
    return error("a schema may not use $ref").hint("write the part out where it is used");
  }
  Schema schema;
  schema.json_ = json;
  try {
    any_within(json, [&](const std::string& key, const Json& member) {
      if (key == "multipleOf" && member.is_number() && member <= 0) {
        throw std::runtime_error("multipleOf must be above 0");
      }
      Strings patterns;
      if (key == "pattern" && member.is_string()) patterns = {member.get<std::string>()};
      if (key == "patternProperties") patterns = Value(member, key).keys().value_or({});
      for (const auto& pattern : patterns) {
        if (pattern.size() > kLongestMatched) throw std::runtime_error("a pattern is too long");
        (void)std::regex(pattern);
      }
      schema.has_patterns_ = schema.has_patterns_ || !patterns.empty();
      return false;
    });
    schema.compiled_ = compile(json);
  } catch (const std::exception& problem) {
    return error(std::string("it is not a valid JSON Schema: ") + problem.what());
  }
  return schema;
}

Status Schema::check(const Value& value) const {
  if (!compiled_) return {};
  const auto json = normalized(value.json());
  const auto too_long = [](const std::string& key, const Json& member) {
    return key.size() > kLongestMatched ||
           (member.is_string() && member.get_ref<const std::string&>().size() > kLongestMatched);
  };
  if (has_patterns_ && any_within(json, too_long)) {
    return error(value.path() + " holds a text of over " + std::to_string(kLongestMatched) +
                 " bytes, which is too long to match against its schema's patterns");
  }
  const auto validate = [&]() -> Status {
    valijson::ValidationResults results;
    if (valijson::Validator().validate(*compiled_, NlohmannJsonAdapter(json), &results)) return {};
    valijson::ValidationResults::Error innermost{{}, "It does not fit its schema."};
    results.popError(innermost);
    return explain({json, value.path()}, {json_, "schema"}, innermost);
  };
  try {
    return has_patterns_ ? on_large_stack(std::packaged_task<Status()>(validate)) : validate();
  } catch (const std::exception& problem) {
    return error(value.path() + " cannot be checked against its schema: " + problem.what());
  }
}

Result<Json> parse_declared(const std::string& text, const std::string& member) {
  const auto bounded = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > kDeepest) throw std::runtime_error("it is nested too deep");
    return true;
  };
  try {
    auto json = Json::parse(text.empty() ? "{}" : text, bounded);
    RAYENV_TRY(Value(json, "its " + member).keys().status());
    return json;
  } catch (const std::exception& problem) {
    return error("its " + member + " is not valid JSON: " + problem.what());
  }
}

Result<FieldSchemas> parse_field_schemas(const std::string& text) {
  RAYENV_ASSIGN(json, parse_declared(text, "field_schemas"));
  FieldSchemas schemas;
  for (const auto& [field, member] : json.items()) {
    const auto schema = Schema::parse(member);
    if (!schema.ok()) {
      const auto status = schema.status().context("its schema for " + field);
      return member.is_object() ? status : status.hint(R"(write {"FIELD": SCHEMA})");
    }
    schemas[field] = *schema;
  }
  return schemas;
}

Status check_spec(const FieldSchemas& schemas, const std::string& spec) {
  if (schemas.empty()) return {};
  const auto json = Json::parse(spec);
  for (const auto& [field, schema] : schemas) {
    if (json.contains(field)) RAYENV_TRY(schema.check({json[field], field}));
  }
  return {};
}

}  // namespace rayenv::agent
