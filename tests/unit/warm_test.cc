#include <rayenv/value.hpp>

#include "agent/base/process.h"
#include "agent/env/warm_start_spec.h"
#include "agent/warm/env_dependencies.h"
#include "agent/warm/exiting_forks.h"
#include "agent/warm/import_history.h"
#include "agent/warm/node_memory.h"
#include "agent/warm/sources.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

Result<WarmStartSpec> warm_spec_of(const char* text) {
  return WarmStartSpec::read({Json::parse(text), ""});
}

TEST(WarmStartSpecTest, RaysPreloadModulesFieldAddsToThePreloads) {
  const auto warm_spec =
      warm_spec_of(R"({"warm_start": {"preload": ["a.b"]}, "preload_modules": ["c"]})");
  EXPECT_THAT(warm_spec->preload, ElementsAre("a.b", "c"));
  EXPECT_TRUE(warm_spec_of("{}")->enabled);
  EXPECT_FALSE(warm_spec_of(R"({"warm_start": false})")->enabled);
}

TEST(WarmStartSpecTest, RefusesAPreloadThatIsNotAModuleName) {
  for (const std::string name : {"", ".a", "a..b", "a.", "a b", "a/b.py"}) {
    const auto text = R"({"warm_start": {"preload": [")" + name + R"("]}})";
    EXPECT_THAT(warm_spec_of(text.c_str()).status(), FailsWith("warm_start.preload[0] is not"))
        << name;
  }
}

TEST(WarmStartSpecTest, AnEnvsOwnPreloadSettingReplacesTheNodes) {
  EXPECT_TRUE(warm_spec_of(R"({"warm_start": {"preload": "auto"}})")->is_auto);
  EXPECT_FALSE(warm_spec_of(R"({"warm_start": {"preload": []}})")->follows_node);
  EXPECT_TRUE(warm_spec_of(R"({"preload_modules": ["a"]})")->follows_node);
}

using NodeMemoryTest = FolderTest;

TEST_F(NodeMemoryTest, APodsLimitReplacesTheMachinesMemory) {
  const auto write = [&](const fs::path& name, const char* text) {
    fs::create_directories((folder / name).parent_path());
    ASSERT_THAT(write_file(folder / name, text), IsOk());
  };
  const auto read = [&] {
    const auto memory = NodeMemory::read(folder);
    return std::vector{memory.total_bytes, memory.used_bytes};
  };
  write("proc/meminfo", "MemTotal:  100 kB\nMemFree: 1 kB\nMemAvailable: 60 kB\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_THAT(read(), ElementsAre(102400, 40960));
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n");
  EXPECT_THAT(read(), ElementsAre(9000, 4000));
  write("sys/fs/cgroup/memory.max", "8000\n");
  write("sys/fs/cgroup/memory.current", "7000\n");
  write("sys/fs/cgroup/memory.stat", "inactive_file 1000\nactive_file 500\n");
  EXPECT_THAT(read(), ElementsAre(8000, 5500));
}

TEST(KillThresholdTest, FollowsRaysSettings) {
  const Environ variables{{"RAY_memory_usage_threshold", "0.5"}};
  const NodeMemory memory{1000, 460};
  EXPECT_FALSE(KillThreshold::read({}, "").is_near(memory));
  EXPECT_TRUE(KillThreshold::read(variables, "{}").is_near(memory));
  EXPECT_FALSE(
      KillThreshold::read(variables, R"({"memory_usage_threshold": 0.6})").is_near(memory));
  EXPECT_FALSE(KillThreshold::read(variables, R"({"min_memory_free_bytes": 100})").is_near(memory));
}

using ImportHistoryTest = FolderTest;

TEST_F(ImportHistoryTest, AnEnvKeepsItsKeyThroughEditsAndSweeps) {
  const auto key = env_key_of(R"({"working_dir": "gcs://a.zip", "env_vars": {"A": "1"}})");
  EXPECT_EQ(key, env_key_of(R"({"working_dir": "gcs://b.zip", "env_vars": {"A": "2"}})"));
  EXPECT_NE(key, env_key_of(R"({"env_vars": {"A": "1", "B": "1"}})"));
  EXPECT_NE(key, env_key_of(R"({"env_vars": {"A": "1"}, "pip": ["torch"]})"));
}

TEST_F(ImportHistoryTest, ReadsFormatOneUntilItExpires) {
  const auto plan_from = [&](double age_days) {
    const auto began = std::to_string(unix_time() - age_days * 86400);
    EXPECT_THAT(write_file(folder / "key", R"({"format": 1, "left_out": {"b": "why"}, "imports": [
      {"module": "a.x", "seconds": 1, "changed_variables": ["V"]},
      {"module": "b.x", "seconds": 1, "changed_variables": []},
      {"module": "c", "seconds": 0.01, "changed_variables": []}], "began": )" +
                                               began + "}"),
                IsOk());
    return ImportHistory(folder).optional_preloads("key", {}, true);
  };
  EXPECT_EQ(plan_from(13), (PreloadPlan{{}, {"a.x"}, {{"a.x", {"V"}}}, {"b"}}));
  EXPECT_TRUE(plan_from(15).is_empty());
}

TEST(EnvDependenciesTest, MatchesVariableNamesAndPrefixes) {
  EnvDependencies reads;
  reads.add("MODE");
  reads.add("MY_*");
  for (const char* name : {"MODE", "MY_X", "PYTHONHOME", "RAY_RAYLET_PID", "LD_PRELOAD", "TZ"}) {
    EXPECT_TRUE(reads.has(name)) << name;
  }
  const Strings others{"MODEL", "PYTHONPATH", "RAY_JOB_ID"};
  for (const auto& name : others) EXPECT_FALSE(reads.has(name)) << name;
  reads.add("*");
  for (const auto& name : others) EXPECT_TRUE(reads.has(name)) << name;
}

TEST(EnvDependenciesTest, AnEmptyVariableDiffersFromAMissingVariable) {
  EXPECT_THAT(differences({{"A", "1"}, {"B", "1"}, {"C", ""}}, {{"A", "1"}, {"B", "2"}, {"D", ""}}),
              UnorderedElementsAre("B", "C", "D"));
}

class TemplateSourcesTest : public FolderTest {
 protected:
  void write(const std::string& name, const std::string& text = "") {
    ASSERT_THAT(write_file(folder / name, text), IsOk());
  }
  static TemplateSources loaded_from(const Strings& words) {
    return {words, std::chrono::system_clock::now()};
  }
};

TEST_F(TemplateSourcesTest, AFileChangesWhenItIsEditedRemovedOrMade) {
  write("edited", "old");
  write("removed");
  for (const std::string name : {"edited", "removed", "made"}) {
    const auto sources = loaded_from({folder / name, ""});
    EXPECT_EQ(sources.first_change(), std::nullopt);
    if (name == "removed") {
      fs::remove(folder / name);
    } else {
      write(name, "newer");
    }
    EXPECT_EQ(sources.first_change(), (folder / name).string());
  }
}

TEST_F(TemplateSourcesTest, ANewHardLinkToAFileIsNotAChange) {
  write("library.so");
  const auto sources = loaded_from({folder / "library.so", ""});
  fs::create_hard_link(folder / "library.so", folder / "copy.so");
  EXPECT_EQ(sources.first_change(), std::nullopt);
}

TEST_F(TemplateSourcesTest, AFileThatWasWrittenDuringTheLoadHasChanged) {
  write("module.py");
  const Strings words{folder / "module.py", ""};
  const TemplateSources sources(words, std::chrono::system_clock::now() - std::chrono::hours(1));
  EXPECT_EQ(sources.first_change(), words[0]);
}

TEST_F(TemplateSourcesTest, OnlyTheNamedModulesMatterInAFolder) {
  // The folder is backdated, since its modification time may not advance within one clock tick.
  const auto load = [&](const char* modules) {
    fs::last_write_time(folder, fs::file_time_type::clock::now() - std::chrono::hours(1));
    return loaded_from({folder, modules});
  };
  const auto sources = load("json/yaml");
  for (const char* name : {"json.txt", "model.pth", "other.py", "__pycache__"}) write(name);
  EXPECT_EQ(sources.first_change(), std::nullopt);
  for (const char* name : {"json", "json.py", "yaml.pyc", "yaml.cpython-311-x86_64-linux-gnu.so"}) {
    const auto before = load("json/yaml");
    write(name);
    EXPECT_EQ(before.first_change(), folder.string()) << name;
  }
  const auto whole = load("*");
  fs::remove(folder / "__pycache__");
  EXPECT_EQ(whole.first_change(), std::nullopt);
  write("new.pth");
  EXPECT_EQ(whole.first_change(), folder.string());
}

TEST(ExitingForksTest, OnlyRunnableProcessesCountTowardsTheLimit) {
  const auto start = [](const char* script) {
    return *spawn({{"/bin/sh", "-c", script}, {}, {}}, {-1, STDOUT_FILENO, STDERR_FILENO});
  };
  const auto long_wait = std::chrono::seconds(30);
  ExitingForks exiting(1);
  const auto stopped = start("kill -STOP $$");
  exiting.add(stopped);
  EXPECT_TRUE(exiting.wait_for_room(long_wait, {}));
  exiting.add(::getpid());  // This process is always runnable while it checks its own state.
  EXPECT_FALSE(exiting.wait_for_room(std::chrono::milliseconds(50), {}));
  kill_and_reap(stopped);

  ExitingForks others(1);
  const auto busy = start("while :; do :; done");
  others.add(busy);
  kill_and_reap(busy);
  EXPECT_TRUE(others.wait_for_room(long_wait, {}));
}

}  // namespace
}  // namespace rayenv::agent
