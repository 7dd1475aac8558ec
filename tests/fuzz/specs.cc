#include "agent/env/context.h"
#include "agent/env/spec.h"
#include "plugins/cgroup/policy/request.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  (void)agent::read_handle(input);
  const auto spec = agent::EnvSpec::parse(input);
  if (!spec.ok()) return;
  const auto again = agent::EnvSpec::parse(spec->text);
  expect(again.ok() && again->id == spec->id, "an env's own text has its id");
  (void)agent::plan_env(*spec, agent::PluginSet(), {{"pip", "config"}});
  const auto json = Json::parse(spec->text);
  const Value env(json, "");
  (void)cgroup::read_limits(env["cgroup"], {0, 1});
  (void)cgroup::read_resource_control(env["resource_control"], {});
}

}  // namespace rayenv
