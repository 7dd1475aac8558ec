#include <csignal>
#include <latch>

#include "agent/base/process.h"
#include "agent/base/redact.h"
#include "agent/base/tasks.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

TEST(Environ, ExpandsVariablesAsRayDoes) {
  const Environ variables{{"A", "1"}, {"a.b", "2"}, {"LATE", "${GONE}x"}};
  const std::pair<const char*, const char*> cases[] = {{"$A/${A}", "1/1"},
                                                       {"${a.b}", "2"},
                                                       {"a${NOPE}b", "ab"},
                                                       {"$NOPE ${nope}", "$NOPE ${nope}"},
                                                       {"pa$$w0rd$", "pa$$w0rd$"},
                                                       {"${A ${", "${A ${"},
                                                       {"$$A", "$1"},
                                                       {"${}", "${}"},
                                                       {"$LATE", "x"},
                                                       {"$A_", "$A_"}};
  for (const auto& [text, expected] : cases)
    EXPECT_EQ(expand_references(text, variables, 100), expected);
  EXPECT_EQ(expand_references("$A$A$A$A", {{"A", "0123456789"}}, 3), "0123");
}

TEST(Redactor, HidesValuesAndTheCredentialsOfUrls) {
  Redactor redact;
  redact.add("LONG", "a long value");
  redact.add("MY_TOKEN", "abcd");
  redact.add("FLAG", "true");
  redact.add("PEM", "first line\nsecond line");
  EXPECT_EQ(redact("a long value, abcd, true, second line"), "${LONG}, ${MY_TOKEN}, true, ${PEM}");
  EXPECT_EQ(redact("get https://me:p@ss@host/a@b?sig=1 now"), "get https://***@host/a@b?*** now");
  redact.add("TOKENIZERS_PARALLELISM", "false");
  EXPECT_EQ(redact("false https://me:pa/ss@host:80/x http://host:80/a@b"),
            "false https://***@host:80/x http://host:80/a@b");
  EXPECT_EQ(redact("s3://a/b,https://t@c/d"), "s3://a/b,https://***@c/d");
  EXPECT_EQ(redact("caf\xc3\xa9 \xff\xc3"), "caf\xc3\xa9 ??");
}

TEST(Redactor, HidesSecretsThatOverlap) {
  Redactor redact;
  redact.add("BASE", "https://host");
  redact.add("START", "https://me:");
  redact.add("ONE", "first half, both");
  redact.add("OTHER", "both, the rest");
  redact.add("INNER", "first half");
  EXPECT_EQ(redact("get https://host/a.zip?sig=1 now"), "get ${BASE}/a.zip?*** now");
  EXPECT_EQ(redact("https://me:pass@host/"), "${START}***@host/");
  EXPECT_EQ(redact("first half, both, the rest."), "${ONE}${OTHER}.");
}

TEST(Tasks, NoTaskWaitsForAnother) {
  std::latch all_running(50);
  Tasks tasks;
  for (int i = 0; i < 50; ++i) tasks.post([&] { all_running.arrive_and_wait(); });
  EXPECT_TRUE(tasks.wait_until_idle(Clock::now() + 60s));
}

ProcessSpec shell(const std::string& script) { return {{"sh", "-c", script}, node_environ(), {}}; }
void ignore(std::string_view /*line*/) {}

bool ends(const std::string& pid) {
  for (int i = 0; i < 3000; ++i) {
    const auto stat = read_file("/proc/" + pid + "/stat");
    if (!stat.ok() || stat->find(") Z") != std::string::npos) return true;
    std::this_thread::sleep_for(10ms);
  }
  return false;
}

TEST(Process, FailureGivesTheStatusAndTheLastLines) {
  const auto status = run_process(shell("seq 100; printf unfinished >&2; exit 3"), {}, ignore);
  EXPECT_THAT(status, FailsWith("sh exited with status 3\n  72\n"));
  EXPECT_THAT(status, FailsWith("100\n  unfinished"));
  EXPECT_THAT(run_process({{"no-such-program"}, {}, {}}, {}, ignore), FailsWith("not on PATH"));
}

TEST(Process, CapturesAllOfALargeOutput) {
  std::string output;
  ASSERT_THAT(run_process(shell("head -c 1000000 /dev/zero; echo log >&2"), {}, ignore, &output),
              IsOk());
  EXPECT_EQ(output.size(), 1000000U);
}

TEST(Process, CancellingKillsAGroupThatIgnoresSigterm) {
  std::stop_source stop;
  std::string child;
  const auto status = run_process(shell("trap '' TERM; sleep 600 & echo $!; wait"),
                                  stop.get_token(), [&](std::string_view line) {
                                    child = line;
                                    stop.request_stop();
                                  });
  EXPECT_EQ(status.code(), RAYENV_CANCELLED);
  EXPECT_TRUE(ends(child));
}

TEST(Process, AChildThatKeepsThePipeOpenDoesNotDelayTheResult) {
  std::string child;
  ASSERT_THAT(
      run_process(shell("sleep 600 & echo $!"), {}, [&](std::string_view line) { child = line; }),
      IsOk());
  EXPECT_TRUE(ends(child));
}

}  // namespace
}  // namespace rayenv::agent
