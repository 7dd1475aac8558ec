#include "agent/config/ray_variables.h"

#include <rayenv/value.hpp>

#include "agent/config/values.h"

namespace rayenv::agent {
namespace {

constexpr int64_t kLargest = 1'000'000'000;

// Leaves `setting` as it is if the variable is not set, or is not valid.
template <class Setting>
Status read_number(const Environ& variables, const std::string& name, int64_t min,
                   Setting& setting) {
  const Json text = lookup(variables, name);
  if (text.get<std::string>().empty()) return {};
  if (assign(setting, Value(text, name).integer(min, kLargest)).ok()) return {};
  return error(name + " must be a whole number from " + std::to_string(min) + ", but is " +
               to_json_text(text));
}

Status read_retries(const Environ& variables, RetryRules& rules) {
  RAYENV_TRY(read_number(variables, "RUNTIME_ENV_RETRY_TIMES", 1, rules.attempts));
  RAYENV_TRY(read_number(variables, "RUNTIME_ENV_RETRY_INTERVAL_MS", 0, rules.interval));
  return read_number(variables, "BAD_RUNTIME_ENV_CACHE_TTL_SECONDS", 0, rules.failure_ttl);
}

Status read_cache_sizes(const Environ& variables, Config& config) {
  constexpr std::string_view kStart = "RAY_RUNTIME_ENV_";
  constexpr std::string_view kEnd = "_CACHE_SIZE_GB";
  for (const auto& [name, text] : variables) {
    if (name.size() <= kStart.size() + kEnd.size() || !name.starts_with(kStart) ||
        !name.ends_with(kEnd) || text.empty()) {
      continue;
    }
    char* end = nullptr;
    const double size = std::strtod(text.c_str(), &end);
    if (end == text.c_str() || !trim(end).empty() || !std::isfinite(size) || size < 0) {
      return error(name + " must be a number of GiB, such as 10 or 0.5, but is " +
                   to_json_text(text));
    }
    const auto field = name.substr(kStart.size(), name.size() - kStart.size() - kEnd.size());
    config.own_store_sizes[to_lower(field)] =
        static_cast<uint64_t>(std::min<double>(size, kLargest) * (1 << 30));
  }
  return {};
}

Status read_list(const std::string& text, Config& config) {
  if (trim(text).empty()) return {};
  const auto json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) return error(std::string(kRaysList) + " is not valid JSON");
  RAYENV_ASSIGN(items, Value(json, kRaysList).list());
  for (const auto& item : items) {
    RAYENV_TRY(item.keys().status());
    RAYENV_ASSIGN(path, item["class"].string());
    if (path.empty()) return error(item["class"].path() + " is empty");
    auto& plugin = config.listed_plugins.emplace_back();
    plugin.python_class = path;
    plugin.origin = plugin.source = kRaysList;
    if (!item["priority"].present()) continue;
    RAYENV_TRY(assign(plugin.python_priority, item["priority"].integer(0, 100)));
  }
  return {};
}

}  // namespace

Status read_ray_variables(const Environ& variables, Config& config) {
  RAYENV_TRY(read_retries(variables, config.retries));
  RAYENV_TRY(read_cache_sizes(variables, config));
  auto& timeout = config.register_timeout;
  if (read_number(variables, "RAY_worker_register_timeout_seconds", 1, timeout).ok()) {
    timeout = std::min(timeout, std::chrono::seconds(86400));
    config.warm_start.timeout = std::chrono::milliseconds(timeout) / 3;
  }
  return read_list(lookup(variables, kRaysList), config)
      .hint(R"(write it as [{"class": "package.module.Class", "priority": 10}])");
}

}  // namespace rayenv::agent
