#include "agent/runner/protocol.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  auto pair = std::move(*agent::make_socket_pair());
  const auto sent = split("verb|" + input, '|');
  expect(agent::send_words(pair.ours, sent).ok(), "any words can be sent");
  expect(agent::receive_words(pair.theirs).value_or({}) == sent, "any bytes arrive as sent");

  const auto words = agent::receive_words(socket_with(with_nuls(" " + input)));
  if (!words.ok()) return;
  if (const auto description = agent::unpack_description(*words); description.ok()) {
    expect(agent::pack_description(*description).size() == words->size(), "a description is whole");
  }
  if (const auto call = agent::unpack_call(*words); call.ok()) {
    expect(agent::pack_call(call->first, call->second)[3] == (*words)[3], "a call keeps its spec");
  }
}

}  // namespace rayenv
