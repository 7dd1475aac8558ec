#include "agent/config/config.h"

#include <pwd.h>

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

class ConfigTest : public FolderTest {
 protected:
  Result<Config> load(const std::string& text, Environ variables = {},
                      const std::optional<Strings>& only = {}) {
    RAYENV_TRY(write_file(folder / "node.yaml", text));
    variables["RAYENV_CONFIG"] = folder / "node.yaml";
    return Config::load(variables, only);
  }
};

TEST_F(ConfigTest, TheAnnotatedFileHoldsTheDefaults) {
  const auto file = Config::load({{"RAYENV_CONFIG", DEFAULT_CONFIG}}, {});
  ASSERT_THAT(file.status(), IsOk());
  const Config defaults;
  EXPECT_EQ(file->log_level, defaults.log_level);
  EXPECT_EQ(file->unknown_fields_fail, defaults.unknown_fields_fail);
  EXPECT_EQ(file->worker_hook_timeout, defaults.worker_hook_timeout);
  EXPECT_EQ(file->store_size_bytes, defaults.store_size_bytes);
  EXPECT_EQ(file->warm_start.enabled, defaults.warm_start.enabled);
  EXPECT_EQ(file->warm_start.max_templates, defaults.warm_start.max_templates);
  EXPECT_EQ(file->warm_start.max_memory_bytes, defaults.warm_start.max_memory_bytes);
  EXPECT_EQ(file->warm_start.idle_time, defaults.warm_start.idle_time);
}

TEST_F(ConfigTest, ReadsByteOrderMarksAnyLineEndingsAndJson) {
  for (const char* text : {"\xef\xbb\xbfstore_size: 1k\r\nplugins:\r\n",
                           R"({"store_size": "1024B"})", "---\nstore_size: '1 KiB' # note\n...\n",
                           "store_size: 1k\rworker_hook_timeout_seconds: '5'\r"}) {
    EXPECT_EQ(load(text).value_or({}).store_size_bytes, 1024U) << text;
  }
  EXPECT_THAT(load("# nothing\n").status(), IsOk());
}

TEST_F(ConfigTest, ReadsTheEscapesThatJsonLibrariesWrite) {
  const auto config = load(R"({"cache_dir": "/\ud83d\uDE80 \u00e9\/\\ud83d\\ude80"})");
  ASSERT_THAT(config.status(), IsOk());
  EXPECT_EQ(config->cache_dir, "/\U0001F680 \u00e9/\\ud83d\\ude80");
}

TEST_F(ConfigTest, AMappingsOwnKeysWinOverMergedKeysAndEarlierMergesOverLater) {
  const auto config = load(R"(
plugins:
  pip: &base {priority: 1, in_process: !!bool false}
  uv: &derived {<<: *base, priority: 2}
  conda:
    <<: [*derived, {priority: 3, load: off}]
    options: {"<<": kept, text: !!str 5}
)");
  ASSERT_THAT(config.status(), IsOk());
  const auto& conda = config->plugins.at("conda");
  EXPECT_EQ(conda.priority, 2);
  EXPECT_EQ(conda.in_process, false);
  EXPECT_EQ(conda.enabled, false);
  EXPECT_EQ(conda.options, R"({"<<":"kept","text":"5"})");
}

TEST_F(ConfigTest, PathsExpandTheHomeFolderAndVariables) {
  const Environ variables{{"HOME", "/me"}, {"USER", "ada"}, {"SUB", "a $b"}};
  const std::pair<std::string, fs::path> cases[] = {
      {"~/x", "/me/x"},
      {"~root/x", fs::path(::getpwnam("root")->pw_dir) / "x"},
      {"$HOME/x", "/me/x"},
      {"/scratch/${USER}_1/$SUB", "/scratch/ada_1/a $b"},
      {"/a$$b/~", "/a$b/~"}};
  for (const auto& [written, expected] : cases) {
    const auto text = "cache_dir: " + written + "\nplugins:\n  mine:\n    load: " + written;
    auto overriding = variables;
    overriding["RAYENV_CACHE_DIR"] = overriding["RAY_RUNTIME_ENV_PLUGIN_MINE"] = written + "\r";
    for (const auto& config : {load(text, variables), load("", overriding)}) {
      ASSERT_THAT(config.status(), IsOk());
      EXPECT_EQ(config->cache_dir, expected);
      EXPECT_EQ(config->plugins.at("mine").path, expected);
    }
  }
  ASSERT_THAT(load("cache_dir: $USER", variables).status(), IsOk());
  const Environ in_home{{"HOME", folder}, {"USER", "ada"}, {"RAYENV_CONFIG", "~/node.yaml"}};
  EXPECT_EQ(Config::load(in_home, {}).value_or({}).cache_dir, folder / "ada");
  EXPECT_THAT(load("", {{"RAYENV_CACHE_DIR", "\"/x\""}}).status(),
              FailsWith("RAYENV_CACHE_DIR: the path starts with a quotation mark"));
}

TEST_F(ConfigTest, ASizeWithNoUnitIsAcceptedOnlyIfZeroOrLarge) {
  EXPECT_EQ(load("store_size: 10000000000")->store_size_bytes, 10'000'000'000U);
  EXPECT_EQ(load("store_size: 0")->store_size_bytes, 0U);
  for (const std::string number : {"10", "'10'", "0.5", "4096", "1e3"}) {
    EXPECT_THAT(load("store_size: " + number).status(), FailsWith("has no unit"));
    EXPECT_THAT(load("warm_start: {max_memory: " + number + "}").status(),
                FailsWith("has no unit"));
  }
}

TEST_F(ConfigTest, ErrorsGiveTheFileAndLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\nlog_levl: info", "node.yaml:2: unknown key 'log_levl'\nhint: did you mean 'log_level'?"},
      {"plugins:\n  pip:\n    priorty: 1", "node.yaml:3: unknown key 'plugins.pip.priorty'"},
      {"plugins:\n  pip:\n    priority: 101", "node.yaml:3: plugins.pip.priority must be a whole"},
      {"plugins: [pip]", "node.yaml:1: plugins must be a dict, but is a list"},
      {"log_level: loud", "node.yaml:1: log_level cannot be 'loud'"},
      {"log_level: info\nlog_level: debug", "node.yaml:2: log_level is given twice"},
      {"a: 1\n b: [", "node.yaml:2: not valid YAML"},
      {"log_level: info\n---\nstore_size: 1", "node.yaml:3: a second document"},
      {"a: &a [*a]", "nested more than 32 deep"},
      {"plugins:\n\tpip:\n\t\tload: off", "use plain spaces"},
      {"warm_start:\n  max_templates: 0", "node.yaml:2: warm_start.max_templates must be a whole"},
      {"warm_start:\n  preloads: [a]", "node.yaml:2: unknown key 'warm_start.preloads'"},
      {"warm_start:\n  preload: torch",
       "node.yaml:2: warm_start.preload must be a list of strings or"},
      {"\nstore_size: 10", "node.yaml:2: store_size: 10 has no unit"},
      {"cache_dir: $SCRATCH/x", "node.yaml:1: cache_dir: the path names the variable SCRATCH"},
      {"cache_dir: ${A:-/x}", "starts neither $NAME nor ${NAME}"},
      {"cache_dir: /x/$(whoami)", "starts neither $NAME nor ${NAME}"},
      {"cache_dir: ~no-such-user/x", "there is no home folder for '~no-such-user'"},
      {"cache_dir: s3://bucket", "this is a URL"},
      {"cache_dir: !ENV HOME", "node.yaml:1: the tag !ENV is not supported"},
      {R"(cache_dir: "\ud83d\ude80")", "write the character itself"},
      {"<<: 1", "node.yaml:1: '<<' takes a mapping"},
      {"a: &a {<<: *a}", "nested more than 32 deep"},
      {"just words", "node.yaml:1: the file must hold"}};
  for (const auto& [text, message] : cases) EXPECT_THAT(load(text).status(), FailsWith(message));
}

TEST_F(ConfigTest, WarmStartIsSwitchedByTheFileOrByItsVariable) {
  EXPECT_FALSE(load("warm_start: false")->warm_start.enabled);
  EXPECT_FALSE(load("warm_start: {enabled: false}")->warm_start.enabled);
  EXPECT_TRUE(load("warm_start: false", {{"RAYENV_WARM_START", "On"}})->warm_start.enabled);
  EXPECT_THAT(load("", {{"RAYENV_WARM_START", "cold"}}).status(), FailsWith("set it to 1 or 0"));
}

TEST_F(ConfigTest, TheDashboardTakesASwitchOrAPortOrAnAddress) {
  const auto address = [this](const std::string& text, const Environ& variables = {}) {
    const auto settings = load(text, variables).value_or({}).dashboard;
    return settings.enabled ? settings.host + " " + std::to_string(settings.port) : "off";
  };
  EXPECT_EQ(address("dashboard: off"), "off");
  EXPECT_EQ(address("dashboard: 9477"), "127.0.0.1 9477");
  EXPECT_EQ(address("dashboard: 0.0.0.0:9477"), "0.0.0.0 9477");
  EXPECT_EQ(address("dashboard: off", {{"RAYENV_DASHBOARD", "[::1]:80"}}), "::1 80");
  for (const std::string wrong : {"65536", "-1", "host", "http://host:1", "':80'", "[1]"}) {
    EXPECT_THAT(load("dashboard: " + wrong).status(),
                FailsWith("node.yaml:1: dashboard cannot be"));
  }
}

TEST_F(ConfigTest, FlagWinsOverVariableOverFile) {
  const std::string text = "cache_dir: c\nplugins: {pip: {load: off}, mine: {load: mine.so}}";
  const auto file = load(text);
  EXPECT_EQ(file->plugins.at("pip").enabled, false);
  EXPECT_EQ(file->plugins.at("mine").path, folder / "mine.so");
  EXPECT_EQ(file->cache_dir, folder / "c");

  const Environ variables{{"RAY_RUNTIME_ENV_PLUGIN_PIP", "on"},
                          {"RAY_RUNTIME_ENV_PLUGIN_MINE", "off"},
                          {"RAY_RUNTIME_ENV_PLUGIN_SCHEMAS", "a.json"},
                          {"RAYENV_CACHE_DIR", "/v"}};
  const auto variable = load(text, variables);
  EXPECT_EQ(variable->plugins.at("pip").enabled, true);
  EXPECT_EQ(variable->plugins.at("mine").enabled, false);
  EXPECT_FALSE(variable->plugins.contains("schemas"));
  EXPECT_EQ(variable->cache_dir, "/v");

  const auto flag = load(text, variables, Strings{"mine"});
  EXPECT_EQ(flag->plugins.at("pip").enabled, false);
  EXPECT_EQ(flag->plugins.at("mine").enabled, true);
}

}  // namespace
}  // namespace rayenv::agent
