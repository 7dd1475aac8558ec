#include "agent/base/environ.h"
#include "agent/ipc/message.h"
#include "agent/launch/worker_command.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  const auto words = agent::receive_message(socket_with(with_nuls(input)), 1 << 20);
  if (!words.ok()) return;
  expect(!words->empty(), "a message has a verb");
  const auto command = agent::unpack_command(*words, 1);
  if (!command.ok()) return;
  const auto again = agent::unpack_command(agent::pack_command({"start"}, *command), 1);
  expect(again.ok() && again->argv == command->argv && again->env == command->env,
         "a command reads back");
  (void)agent::parse_environ(command->env);
  if (const auto worker = agent::WorkerCommand::parse(command->argv); worker.ok()) {
    expect(worker->args_through({"entry"}).size() == worker->args.size() + 1, "no word is lost");
  }
}

}  // namespace rayenv
