#include "agent/runner/protocol.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  auto pair = std::move(*agent::make_socket_pair());
  const agent::HostRequest sent{.function = input, .args = split(with_nuls(input), ',')};
  expect(agent::send_message(pair.ours, sent).ok(), "any bytes can be sent");
  const auto received = agent::receive_message<agent::HostRequest>(pair.theirs);
  expect(received.ok() && received->function == input && received->args == sent.args,
         "any bytes arrive as sent");

  const auto message = agent::receive_json(socket_with(" " + input));
  if (!message.ok()) return;
  if (const auto greeting = agent::parse_message<agent::Greeting>(*message); greeting.ok()) {
    const auto again = agent::parse_message<agent::Greeting>(agent::to_message(*greeting));
    expect(again.ok() && *again == *greeting, "a description is whole");
  }
  if (const auto call = agent::parse_message<agent::HookCall>(*message); call.ok()) {
    expect(agent::HookCall::from_abi(call->hook, call->to_abi()).spec == call->spec,
           "a call keeps its spec");
  }
}

}  // namespace rayenv
