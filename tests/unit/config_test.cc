#include "agent/config/config.h"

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

TEST_F(ConfigTest, ReadsFilesAsPeopleSaveThem) {
  for (const char* text : {"\xef\xbb\xbfstore_size: 1k\r\nplugins:\r\n", R"({"store_size": 1024})",
                           "---\nstore_size: '1 KiB' # note\n...\n",
                           "store_size: 1k\rworker_hook_timeout_seconds: '5'\r"}) {
    EXPECT_EQ(load(text).value_or({}).store_size_bytes, 1024U) << text;
  }
  EXPECT_THAT(load("# nothing\n").status(), IsOk());
}

TEST_F(ConfigTest, FaultsGiveTheFileAndLine) {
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
      {"warm_start:\n  preload: [a]", "node.yaml:2: unknown key 'warm_start.preload'"},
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
