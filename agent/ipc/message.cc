#include "agent/ipc/message.h"

#include <boost/locale/encoding_utf.hpp>

namespace rayenv::agent {
namespace {

using boost::locale::conv::utf_to_utf;

constexpr int kDeepestMessage = 8;

std::string latin1_to_utf8(const std::string& bytes) {
  const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
  return utf_to_utf<char>(std::u16string(first, first + bytes.size()));
}

std::string utf8_to_latin1(const std::string& text) {
  const auto characters = utf_to_utf<char16_t>(text);
  return {characters.begin(), characters.end()};
}

// Returns false if the JSON is nested more deeply than any message is.
bool convert_strings(Json& json, std::string (*convert)(const std::string&), int depth = 0) {
  if (json.is_string()) json = convert(json.get_ref<const std::string&>());
  if (!json.is_structured()) return true;
  const auto convert_member = [&](Json& each) { return convert_strings(each, convert, depth + 1); };
  return depth < kDeepestMessage && std::all_of(json.begin(), json.end(), convert_member);
}

}  // namespace

Status send_json(const UniqueFd& socket, Json message) {
  convert_strings(message, latin1_to_utf8);
  return send_frame(socket, message.dump());
}

Result<Json> receive_json(const UniqueFd& socket, uint32_t largest_bytes) {
  RAYENV_ASSIGN(frame, receive_frame(socket, largest_bytes));
  auto message = Json::parse(frame, nullptr, false);
  if (!message.contains("type") || !convert_strings(message, utf8_to_latin1)) {
    return error("the message is not a JSON object with a type");
  }
  return message;
}

}  // namespace rayenv::agent
