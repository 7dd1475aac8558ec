#include "agent/launch/messages.h"
#include "agent/launch/worker_command.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

TEST(Messages, CarryAnyBytesAndRefuseAnOversizedFrame) {
  const auto [near, far] = std::move(*make_socket_pair());
  const StartRequest sent{{"a b", "", "\xff\n", "é\"\\", std::string("\0\1", 2)}, {"X=1"}};
  ASSERT_THAT(send_message(near, sent), IsOk());
  const auto received = receive_message<StartRequest>(far);
  ASSERT_THAT(received.status(), IsOk());
  EXPECT_EQ(received->argv, sent.argv);
  EXPECT_EQ(received->env, sent.env);

  ASSERT_TRUE(write_all(near.get(), "\xff\xff\xff\xff"));
  EXPECT_THAT(receive_json(far).status(), FailsWith("40MiB"));
}

TEST(Messages, AMissingFieldHasItsDefaultAndAWrongFieldIsRefused) {
  const auto parse = [](const char* text) {
    return parse_message<StartRequest>(Json::parse(text));
  };
  EXPECT_FALSE(parse(R"({"type": "start", "argv": ["a"]})")->is_retry);
  EXPECT_THAT(parse(R"({"type": "start", "args": []})").status(), FailsWith("args"));
  EXPECT_THAT(parse(R"({"type": "start", "argv": 9})").status(), FailsWith("must be array"));
  EXPECT_THAT(parse(R"({"type": "ok"})").status(), FailsWith("another type"));
  EXPECT_THAT(parse(R"({"type": "error", "text": "the cause"})").status(), FailsWith("the cause"));
}

TEST(WorkerCommand, RemovesTheArgumentsMeantForRaysShim) {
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

TEST(WorkerCommand, FindsTheWorkerIdInEachLanguage) {
  EXPECT_EQ(WorkerCommand::parse({"p", "s", "-Dray.worker.id=1", "--language=JAVA"})->worker_id,
            "1");
  EXPECT_EQ(WorkerCommand::parse({"p", "s", "w", "--ray_worker_id=2", "--language=CPP"})->language,
            "cpp");
  EXPECT_THAT(WorkerCommand::parse({"p", "s", "w.py"}).status(), FailsWith("no worker id"));
}

}  // namespace
}  // namespace rayenv::agent
