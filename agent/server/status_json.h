// Formats a node's status as JSON, for both the agent and the `rayenv` command.
#pragma once

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

namespace rayenv::agent {

// Returns one JSON object with the fields of all the messages.
inline std::string merged_json(std::initializer_list<const google::protobuf::Message*> messages) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  auto merged = nlohmann::ordered_json::object();
  for (const auto* message : messages) {
    std::string text;
    (void)google::protobuf::util::MessageToJsonString(*message, &text, options);
    merged.update(nlohmann::ordered_json::parse(text));
  }
  return merged.dump(2) + "\n";
}

}  // namespace rayenv::agent
