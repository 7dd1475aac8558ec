#include "agent/check/findings.h"

namespace rayenv::agent {

Finding Finding::of(std::string check, Level level, std::string_view message,
                    const std::string& usual_fix) {
  constexpr std::string_view kHint = "hint: ";
  Strings lines;
  Strings hints;
  for (const auto& line : split(message, '\n')) {
    if (!line.starts_with(kHint)) {
      lines.push_back(line);
    } else if (!contains(hints, line.substr(kHint.size()))) {
      hints.push_back(line.substr(kHint.size()));
    }
  }
  if (level <= Level::kInfo) return {std::move(check), "ok", join(lines, "\n"), ""};
  return {std::move(check), level == Level::kWarning ? "warning" : "error", join(lines, "\n"),
          hints.empty() ? usual_fix : join(hints, "; or ")};
}

std::vector<Finding> diagnose(const PluginSet& plugins) {
  Strings names;
  for (const auto& plugin : plugins.in_order()) names.push_back(plugin->name());
  std::vector findings{
      Finding::of("plugins", Level::kInfo, names.empty() ? "none" : join(names, ", "))};
  for (const auto& plugin : plugins.in_order()) {
    const auto add = [&](Level level, std::string_view message) {
      const auto own = plugin->name() + ": ";
      if (message.starts_with(own)) message.remove_prefix(own.size());
      findings.push_back(
          Finding::of(plugin->name(), level, message, "see the plugin's manual, or switch it off"));
    };
    const auto log = std::make_shared<JobLog>();
    log->divert([&](Level level, std::string_view message) {
      if (level >= Level::kInfo) add(level, message);
    });
    Scope scope;
    const auto status = plugin->call(Hook::kDiagnose, {.log = log}, scope);
    if (!status.ok()) add(Level::kError, status.message());
  }
  return findings;
}

}  // namespace rayenv::agent
