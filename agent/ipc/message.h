// Typed messages between rayenv's own processes. python/rayenv/_worker/messages.py is the Python
// implementation.
//
// A message is one frame that holds a JSON object: its "type", and the fields of the struct of that
// type. A missing field has its default value. Paths, arguments and variables need not be UTF-8, so
// each byte of a string travels as the character with the same number, as in Latin-1.
//
// Both ends come from one installation of rayenv, so the format has no version.
#pragma once

#include <rayenv/value.hpp>

#include "agent/ipc/socket.h"

// Inside a struct: declares the struct as a message with this type name and these fields.
#define RAYENV_MESSAGE(Struct, type, ...)    \
  static constexpr const char* kType = type; \
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Struct, __VA_ARGS__)

namespace rayenv::agent {

// Linux lets a command and its variables take at most 6 MiB, and JSON may write a byte as six.
inline constexpr uint32_t kLargestMessage = 40U << 20;

// May be sent in place of any reply. parse_message() returns it as an error.
struct ErrorMessage {
  std::string text;
  RAYENV_MESSAGE(ErrorMessage, "error", text)
};

Status send_json(const UniqueFd& socket, Json message);
// Returns a JSON object that has a "type".
Result<Json> receive_json(const UniqueFd& socket, uint32_t largest_bytes = kLargestMessage);

template <class Message>
bool has_type(const Json& message) {
  return message.at("type") == Message::kType;
}

template <class Message>
Json to_message(const Message& message) {
  Json json = message;
  json["type"] = Message::kType;
  return json;
}

template <class Message>
Result<Message> parse_message(Json received) {
  try {
    if (has_type<ErrorMessage>(received)) return error(received.get<ErrorMessage>().text);
    if (!has_type<Message>(received)) throw std::invalid_argument("received another type");
    auto fields = to_message(Message{});
    for (auto& [name, value] : received.items()) fields.at(name) = std::move(value);
    return fields.template get<Message>();
  } catch (const std::exception& problem) {
    return error(std::string("not a valid '") + Message::kType + "' message: " + problem.what());
  }
}

template <class Message>
Status send_message(const UniqueFd& socket, const Message& message) {
  return send_json(socket, to_message(message));
}

template <class Message>
Result<Message> receive_message(const UniqueFd& socket, uint32_t largest_bytes = kLargestMessage) {
  RAYENV_ASSIGN(json, receive_json(socket, largest_bytes));
  return parse_message<Message>(std::move(json));
}

}  // namespace rayenv::agent
