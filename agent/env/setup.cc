#include "agent/env/setup.h"

#include "agent/plugins/saved_scope.h"

namespace rayenv::agent {

std::string EnvSetup::save() const {
  auto steps = Json::array();
  for (const auto& step : trace->steps()) steps.push_back({step.plugin, step.time.count()});
  return pack({{"env", env.save()},
               {"ready", outcome.has_value()},
               {"starts_job", starts_job},
               {"jobs", jobs},
               {"notices", notices},
               {"steps", steps},
               {"start", start.time_since_epoch().count()},
               {"setup_time", setup_time.count()}});
}

Result<std::shared_ptr<EnvSetup>> EnvSetup::load(const std::string& saved, const PluginSet& plugins,
                                                 Store& store) {
  const auto json = unpack(saved);
  RAYENV_ASSIGN(env, Env::load(json.at("env"), plugins, store));
  auto setup = std::make_shared<EnvSetup>();
  setup->env = std::move(env);
  if (json.at("ready") == true) setup->outcome = Status();
  for (const auto& step : json.at("steps")) {
    setup->trace->add_step({step.at(0), Clock::duration(step.at(1).get<int64_t>())});
  }
  json.at("starts_job").get_to(setup->starts_job);
  json.at("jobs").get_to(setup->jobs);
  json.at("notices").get_to(setup->notices);
  setup->start = Clock::time_point(Clock::duration(json.at("start").get<int64_t>()));
  setup->setup_time = std::chrono::milliseconds(json.at("setup_time").get<int64_t>());
  return setup;
}

EnvInfo EnvSetup::describe(std::string state) const {
  EnvInfo info{.spec = env.spec,
               .state = std::move(state),
               .setup_time = outcome ? setup_time : age(),
               .job_ids = jobs,
               .trace = trace,
               .starts_job = starts_job};
  info.job_ids.erase("");
  if (info.state == "building") info.references = static_cast<int>(holders);
  if (info.state != "ready") return info;
  info.facts = env.scope.facts;
  for (const auto& lease : env.scope.leases) info.stored.push_back(lease->path());
  return info;
}

std::chrono::milliseconds EnvSetup::age() const {
  return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
}

bool EnvSetup::serves_one_job() const {
  return outcome && !(env.scope.leases.empty() && env.scope.projects.empty());
}

}  // namespace rayenv::agent
