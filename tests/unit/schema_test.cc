#include "agent/plugins/declarations.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

Status check(const std::string& json) {
  const auto schema = Schema::parse(Json::parse(R"({
    "type": "object", "additionalProperties": false, "required": ["name"],
    "properties": {
      "name": {"type": "string", "pattern": "^[a-z]+$", "description": "who it is for"},
      "either": {"oneOf": [{"type": "string"}, {"required": ["n"]}], "description": "text, or n"},
      "mode": {"enum": ["fast", "safe"]},
      "disks": {"type": "array", "items": {"properties": {"size": {"type": "integer", "minimum": 1}}}}
    }})"));
  return schema->check({Json::parse(json), "field"});
}

TEST(Schema, AnErrorNamesThePlaceTheCauseAndTheFix) {
  EXPECT_THAT(check(R"({"name": "a", "mode": null, "disks": [{"size": 2.0}]})"), IsOk());
  EXPECT_THAT(
      check(R"({"name": "a", "either": {}})"),
      FailsWith(
          "field.either must have one of the forms that its schema allows\nhint: text, or n"));
  EXPECT_THAT(check("[]"), FailsWith("field must be a dict, but is a list"));
  EXPECT_THAT(check("{}"),
              FailsWith("field.name must be a string, but is missing\nhint: who it is for"));
  EXPECT_THAT(check(R"({"name": 1})"), FailsWith("hint: put the value in quotes"));
  EXPECT_THAT(check(R"({"name": "a", "mdoe": 1})"), FailsWith("did you mean 'mode'"));
  EXPECT_THAT(check(R"({"name": "a", "mode": 1})"), FailsWith(R"(one of ["fast","safe"])"));
  EXPECT_EQ(check(R"({"name": "a", "disks": [{}, {"size": 0}]})").message(),
            "field.disks[1].size is not valid: expected number greater than or equal to 1");
  EXPECT_EQ(check(R"({"name": "SECRET"})").message(),
            "field.name is not valid: it must match \"^[a-z]+$\"\nhint: who it is for");
}

TEST(Schema, AnErrorComesFromThePartOfTheSchemaThatApplies) {
  const auto check_with = [](const char* schema, const char* json) {
    return Schema::parse(Json::parse(schema))->check({Json::parse(json), "field"});
  };
  EXPECT_THAT(
      check_with(R"({"allOf": [{}, {"anyOf": [{"type": "string"}, {"type": "array"}]}]})", "1"),
      FailsWith("field must have one of the forms"));
  EXPECT_THAT(check_with(R"({"patternProperties": {"^n_": {"minimum": 1}},
                             "additionalProperties": {"type": "string"}})",
                         R"({"n_a": 0})"),
              FailsWith("field.n_a is not valid: expected number greater than or equal to 1"));
}

TEST(Schema, ManyGroupsFitOnTheStack) {
  const auto nested = Schema::parse({{"pattern", "^((((((((((a|b))))))))))*$"}});
  EXPECT_THAT(nested->check({std::string(4096, 'a'), "field"}), IsOk());
}

TEST(Schema, InputThatCouldOverflowTheStackOrDivideByZeroIsRefused) {
  EXPECT_THAT(check(R"({"name": ")" + std::string(4096, 'a') + "\"}"), IsOk());
  EXPECT_THAT(check(R"({"name": ")" + std::string(1000000, 'a') + "\"}"), FailsWith("too long"));
  const auto read = [](const std::string& schemas) {
    Description description;
    description.fields = "a";
    description.field_schemas = schemas;
    return Declarations::read(description).status();
  };
  EXPECT_THAT(read(R"({"a": {"not": {"$ref": "#"}}})"), FailsWith("may not use $ref"));
  EXPECT_THAT(read(std::string(100000, '[')), FailsWith("nested too deep"));
  EXPECT_THAT(read(R"({"a": {"pattern": "("}})"), FailsWith("not a valid JSON Schema"));
  EXPECT_THAT(read(R"({"a": {"multipleOf": 0}})"), FailsWith("must be above 0"));
  EXPECT_THAT(read(R"({"b": {}})"), FailsWith("not one of its fields"));
  EXPECT_THAT(read(R"({"a": {"type": "text"}})"), FailsWith("not a valid JSON Schema"));
  EXPECT_THAT(read(R"({"type": "object"})"), FailsWith(R"(write {"FIELD": SCHEMA})"));
}

}  // namespace
}  // namespace rayenv::agent
