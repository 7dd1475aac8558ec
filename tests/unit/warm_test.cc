#include <rayenv/value.hpp>

#include "agent/base/process.h"
#include "agent/env/warm_start_spec.h"
#include "agent/warm/env_dependencies.h"
#include "agent/warm/exiting_forks.h"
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
