#include <sys/socket.h>

#include "agent/ipc/message.h"
#include "agent/launch/worker_command.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

TEST(Wire, CarriesAnyWordsAndRefusesAnOversizedFrame) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const UniqueFd near(ends[0]);
  const UniqueFd far(ends[1]);
  const WireCommand sent{{"a b", "", "\xff\n"}, {"X=1"}};
  ASSERT_THAT(send_message(near, pack_command({"start"}, sent)), IsOk());
  const auto received = unpack_command(receive_message(far).value_or({}), 1);
  ASSERT_THAT(received.status(), IsOk());
  EXPECT_EQ(received->argv, sent.argv);
  EXPECT_EQ(received->env, sent.env);

  ASSERT_TRUE(write_all(near.get(), "\xff\xff\xff\xff"));
  EXPECT_THAT(receive_message(far).status(), FailsWith("16MiB"));
  EXPECT_THAT(unpack_command({"start", "9", "a"}, 1).status(), FailsWith("argument count"));
}

TEST(WorkerCommand, TakesOutWhatWasMeantForTheShim) {
  const auto command = WorkerCommand::parse({"python", "setup_worker.py", "-s", "default_worker.py",
                                             "--worker-id=ab", "--language=PYTHON",
                                             "--serialized-runtime-env-context={\"k\":1}",
                                             "--worker-type=SPILL_WORKER"});
  ASSERT_THAT(command.status(), IsOk());
  EXPECT_EQ(command->context, "{\"k\":1}");
  EXPECT_EQ(command->type, "spill");
  EXPECT_EQ(command->args_through({"entry.py"}),
            (Strings{"-s", "entry.py", "default_worker.py", "--worker-id=ab",
                     "--worker-type=SPILL_WORKER"}));
}

TEST(WorkerCommand, FindsTheIdInEachLanguage) {
  EXPECT_EQ(WorkerCommand::parse({"p", "s", "-Dray.worker.id=1", "--language=JAVA"})->worker_id,
            "1");
  EXPECT_EQ(WorkerCommand::parse({"p", "s", "w", "--ray_worker_id=2", "--language=CPP"})->language,
            "cpp");
  EXPECT_THAT(WorkerCommand::parse({"p", "s", "w.py"}).status(), FailsWith("no worker id"));
}

}  // namespace
}  // namespace rayenv::agent
