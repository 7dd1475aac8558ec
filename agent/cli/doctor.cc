#include "agent/cli/doctor.h"

#include <sys/statvfs.h>

#include "agent/base/folders.h"
#include "agent/check/findings.h"
#include "agent/cli/python.h"
#include "agent/cli/table.h"
#include "agent/cli/trial.h"
#include "agent/node/plugin_runtime.h"

namespace rayenv::agent {
namespace {

using Findings = std::vector<Finding>;

constexpr uint64_t kMinFreeDiskBytes = uint64_t{1} << 30;

Finding problem(const std::string& check, const Status& status, const std::string& usual_fix) {
  return Finding::of(check, Level::kError, Redactor()(status.message()), usual_fix);
}

Findings from_json(const Result<std::string>& text, const std::string& check,
                   const std::string& usual_fix) {
  if (!text.ok()) return {problem(check, text.status(), usual_fix)};
  const auto json = Json::parse(*text, nullptr, false);
  if (json.is_array()) return json.get<Findings>();
  return {problem(check, error("the check gave no answer"), usual_fix)};
}

Findings examine_ray() {
  std::string output;
  const auto status = run_process(
      {{own_python(), "-m", "rayenv._cli.doctor"}, node_environ(), "/"}, {},
      [](std::string_view) {}, &output);
  const auto lines = split(output, '\n');  // Only the last line is JSON: an import may print.
  return from_json(status.ok() ? Result<std::string>(lines.empty() ? "" : lines.back()) : status,
                   "ray", "install rayenv in the Python that runs Ray, and run its `rayenv`");
}

Finding examine_store(const Config& config) {
  const std::string elsewhere =
      "set RAYENV_CACHE_DIR to a folder on a local disk that you may write";
  const auto make_room = "make room with `rayenv cache prune`, or " + elsewhere;
  const auto folder = find_cache_dir(config, {});
  if (!folder.ok()) return problem("store", folder.status(), elsewhere);
  const auto sample = *folder / (".doctor-" + new_copy_name());
  const auto written = write_file(sample, "sample");
  ::unlink(sample.c_str());
  if (!written.ok()) return problem("store", written, make_room);
  struct statvfs disk {};
  ::statvfs(folder->c_str(), &disk);
  const uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  const auto warn = [&](const std::string& text, const std::string& fix) {
    return Finding::of("store", Level::kWarning, folder->string() + " " + text, fix);
  };
  if ((disk.f_flag & ST_NOEXEC) != 0) {
    return warn("is mounted noexec, so installed programs and libraries cannot run", elsewhere);
  }
  if (free_bytes < kMinFreeDiskBytes) {
    return warn("has only " + format_size(free_bytes) + " free", make_room);
  }
  return Finding::of("store", Level::kInfo,
                     folder->string() + ", up to " + format_size(config.store_size_bytes) +
                         ", on a disk with " + format_size(free_bytes) + " free");
}

Findings examine_node() {
  const auto config = Config::load(node_environ(), std::nullopt);
  if (!config.ok())
    return {problem("config", config.status(),
                    "correct the configuration, and run `rayenv doctor` again")};
  const auto file = lookup(node_environ(), "RAYENV_CONFIG");
  Findings findings{
      Finding::of("config", Level::kInfo, file.empty() ? "RAYENV_CONFIG names no file" : file),
      examine_store(*config)};
  if (findings.back().result == "error") return findings;
  const auto trial = run_trial({"--diagnose"});
  std::ranges::move(from_json(trial, "plugins", "correct that plugin, or switch it off"),
                    std::back_inserter(findings));
  return findings;
}

}  // namespace

CheckReport examine(bool json) {
  auto findings = examine_ray();
  std::ranges::move(examine_node(), std::back_inserter(findings));
  const auto errors = std::ranges::count(findings, "error", &Finding::result);
  const auto warnings = std::ranges::count(findings, "warning", &Finding::result);
  if (json) return {pretty_json(Json{{"findings", findings}}), errors == 0};
  Table table({"RESULT", "CHECK", "FINDING"});
  for (const auto& finding : findings) {
    const auto end = std::min(finding.text.find('\n'), finding.text.size());
    auto notes = split(finding.text.substr(end), '\n');
    if (!finding.fix.empty()) notes.push_back("fix: " + finding.fix);
    table.add({finding.result, finding.check, finding.text.substr(0, end)}, notes);
  }
  const char* verdict = errors > 0     ? "Fix the errors before you start a node."
                        : warnings > 0 ? "A node would work here, but see the warnings."
                                       : "A node would work here.";
  return {table.text() + "\n" + verdict + "\n", errors == 0};
}

}  // namespace rayenv::agent
