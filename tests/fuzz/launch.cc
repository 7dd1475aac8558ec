#include "agent/base/environ.h"
#include "agent/launch/messages.h"
#include "agent/launch/worker_command.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  const auto command = agent::receive_message<agent::StartRequest>(socket_with(input), 1 << 20);
  if (!command.ok()) return;
  const auto pair = std::move(*agent::make_socket_pair());
  expect(agent::send_message(pair.ours, *command).ok(), "a command can be sent");
  const auto again = agent::receive_message<agent::StartRequest>(pair.theirs);
  expect(again.ok() && again->argv == command->argv && again->env == command->env,
         "a command reads back");
  (void)agent::parse_environ(command->env);
  if (const auto worker = agent::WorkerCommand::parse(command->argv); worker.ok()) {
    expect(worker->args_through({"entry"}).size() == worker->args.size() + 1, "no word is lost");
  }
}

}  // namespace rayenv
