#include "installs/installs.h"

#include "keys/fingerprint.h"

namespace rayenv::shared {
namespace {

// Suffixes of store keys.
constexpr const char* kPrepared = " prepared";
constexpr const char* kForCluster = " for cluster ";
constexpr const char* kReportSuffix = " report";
constexpr const char* kCannotInstall = " cannot install";

Status leave_empty(const fs::path& /*entry*/) { return {}; }

bool is_missing(const Result<Install>& install) {
  return install.status().code() == RAYENV_NOT_FOUND;
}

// Returns a text that changes when the files at `urls` do. A job asks the servers once, and keeps
// the answer for as long as it uses the install.
Result<std::string> url_versions(const Call& call, const Strings& urls, Strings python) {
  const Entry entry{"versions of " + join(urls, "\n"), "", RAYENV_ENTRY_THIS_USE};
  RAYENV_ASSIGN(folder, call.store_entry(entry, [&](const fs::path& empty) -> Status {
    RAYENV_ASSIGN(scratch, Scratch::make(call));
    RAYENV_ASSIGN(session_dir, call.fact(RAYENV_FACT_NODE_SESSION_DIR));
    RAYENV_TRY(write_file(scratch->root() / "urls", join(urls, "\n")));
    append(python, {scratch->script("url_versions.py"), scratch->root() / "urls",
                    session_dir + "/rayenv_url_versions"});
    RAYENV_ASSIGN(versions, call.output(scratch->command(python)));
    return write_file(empty / "versions", versions);
  }));
  return read_file(folder / "versions");
}

}  // namespace

Result<fs::path> existing_entry(const Call& call, const std::string& key, uint32_t flags) {
  return call.store_entry({key, "", flags | RAYENV_ENTRY_EXISTING}, leave_empty);
}

Result<Install> install_of_job(const Call& call, const std::string& field, const Strings& python,
                               const std::function<Result<Install>()>& find_or_build) {
  const auto job =
      Json::parse(call.fact(RAYENV_FACT_NODE_JOB_RUNTIME_ENV).value_or(""), nullptr, false);
  if (!job.contains(field) || job[field] != call.spec().json()) return find_or_build();
  const Json key{"install of a job", job[field], python,
                 call.fact(RAYENV_FACT_WORKING_DIR).value_or(""),
                 call.fact(RAYENV_FACT_PLATFORM).value_or("")};
  std::optional<Install> first;
  const Entry note{to_json_text(key), "", RAYENV_ENTRY_THIS_USE};
  RAYENV_ASSIGN(folder, call.store_entry(note, [&](const fs::path& empty) -> Status {
    RAYENV_ASSIGN(install, find_or_build());
    first = install;
    return write_file(empty / "key", install.key);
  }));
  if (first) return *first;
  RAYENV_ASSIGN(install_key, read_file(folder / "key"));
  const auto entry = existing_entry(call, install_key);
  if (!entry.ok()) return find_or_build();
  RAYENV_ASSIGN(report, read_report(*entry));
  return Install{*entry, report, install_key};
}

bool is_build_failure(const Status& status) {
  const Strings signs{"metadata-generation-failed", "Failed building wheel",
                      "requirements to build wheel did not run", "build backend returned an error"};
  return std::ranges::any_of(
      signs, [&](const auto& sign) { return status.message().find(sign) != std::string::npos; });
}

Result<Installs> Installs::open(const Call& call, std::string label, InstallRequest request,
                                const Strings& python) {
  if (!request.unhashed_urls.empty()) {
    RAYENV_ASSIGN(versions, url_versions(call, request.unhashed_urls, python));
    request.key += versions;
  }
  // The key is hashed because it may contain a secret, and install_of_job writes it to disk.
  request.key = hash_text(request.key);
  Installs installs(call, std::move(label), std::move(request));
  RAYENV_ASSIGN(number, call.fact(RAYENV_FACT_NODE_CLUSTER_NUMBER));
  if (number != "0") installs.request_.key += kForCluster + number + ".";
  return installs;
}

bool Installs::is_own(const Install& install) const {
  return install.key.starts_with(request_.key) &&
         !install.key.starts_with(request_.key + kForCluster);
}

Result<Install> Installs::find_in_first_cluster() const {
  if (is_first_cluster()) return Status(RAYENV_NOT_FOUND, "this cluster is the first");
  auto first = *this;
  first.request_.key = first_clusters_key_;
  return first.find();
}

Result<Install> Installs::find_legacy(const std::string& key, const InstallLayout& layout) const {
  RAYENV_ASSIGN(entry, existing_entry(call_, key));
  RAYENV_TRY(call_.shelf().status());  // Lets a command in a container see the entry.
  RAYENV_ASSIGN(scratch, Scratch::make(call_));
  RAYENV_ASSIGN(report, describe_install(call_, *scratch, request_, entry, layout));
  if (!report.lines_are_pinned) return error("the requirements are not pinned for this Python");
  return Install{entry, report};
}

Result<Install> Installs::find() const {
  auto install = search({request_.key + kPrepared, nullptr, true});
  if (is_missing(install) && !call_.fact(RAYENV_FACT_NODE_PREPARING).ok()) {
    install = search({request_.key, nullptr, false});
  }
  if (!is_missing(install)) return install;
  RAYENV_TRY(
      existing_entry(call_, request_.key + kCannotInstall, RAYENV_ENTRY_THIS_CLUSTER).status());
  return earlier_clusters_install();
}

Result<Install> Installs::build_prepared(const BuildInstall& fill) const {
  return search({request_.key + kPrepared, &fill, true});
}

Result<Install> Installs::build(const BuildInstall& fill) const {
  if (call_.fact(RAYENV_FACT_NODE_PREPARING).ok()) return build_prepared(fill);
  auto install = search({request_.key, &fill, false});
  if (install.status().code() != RAYENV_FAILED) return install;
  auto earlier = earlier_clusters_install();
  if (!earlier.ok()) return install;
  call_.notify("using an earlier cluster's install of the same pinned requirements, because " +
               install.status().message());
  RAYENV_TRY(
      call_.store_entry({request_.key + kCannotInstall, "", RAYENV_ENTRY_THIS_CLUSTER}, leave_empty)
          .status());
  return earlier;
}

Result<Install> Installs::search(Search wanted) const {
  constexpr int kLongestChain = 100;
  for (int step = 0; step < kLongestChain; ++step) {
    bool was_built = false;
    std::optional<Install> install;
    const Entry beside{wanted.key + kReportSuffix, "", wanted.flags()};
    RAYENV_ASSIGN(folder, call_.store_entry(beside, [&](const fs::path& empty) -> Status {
      RAYENV_ASSIGN(opened, open_install(wanted, was_built));
      install = opened;
      return write_report(empty, opened.report);
    }));
    if (was_built) return *install;
    RAYENV_ASSIGN(report, read_report(folder));
    RAYENV_ASSIGN(now, inputs().current_values(report.inputs));
    if (now == report.inputs) {
      // The install may have been evicted and rebuilt with other inputs since the report was saved.
      RAYENV_ASSIGN(opened, open_install(wanted, was_built));
      if (was_built || opened.report.inputs == now) return opened;
      RAYENV_ASSIGN(own, inputs().current_values(opened.report.inputs));
      if (own == opened.report.inputs) return opened;
      now = own;
    }
    wanted.key += " " + hash_text(to_json_text(now));
  }
  return error("the install's local input files keep changing");
}

Result<Install> Installs::open_install(const Search& wanted, bool& was_built) const {
  const Entry entry{wanted.key, label_, wanted.flags()};
  RAYENV_ASSIGN(folder, call_.store_entry(entry, [&](const fs::path& empty) -> Status {
    RAYENV_ASSIGN(variables, inputs().all_variables());
    RAYENV_ASSIGN(session_dir, call_.fact(RAYENV_FACT_NODE_SESSION_DIR));
    auto report = (*wanted.fill)(empty, hash_text(request_.build_key + variables + session_dir));
    // To the caller, RAYENV_NOT_FOUND would mean that the store has no such install.
    if (report.status().code() == RAYENV_NOT_FOUND) return error(report.status().message());
    RAYENV_TRY(report.status());
    RAYENV_ASSIGN(values, inputs().of(*report, wanted.is_prepared));
    report->inputs = values;
    was_built = true;
    return write_report(empty, *report);
  }));
  RAYENV_ASSIGN(report, read_report(folder));
  if (was_built && report.lines_are_pinned) {
    RAYENV_ASSIGN(note, latest_key_file());
    RAYENV_TRY(write_file(note, wanted.key.substr(first_clusters_key_.size())));
  }
  return Install{folder, report, wanted.key};
}

// Returns the path of the file that holds the key suffix of the latest install by any cluster.
Result<fs::path> Installs::latest_key_file() const {
  RAYENV_ASSIGN(shelf, call_.shelf());
  return shelf / ("latest-" + hash_text(first_clusters_key_));
}

Result<Install> Installs::earlier_clusters_install() const {
  RAYENV_ASSIGN(note, latest_key_file());
  RAYENV_ASSIGN(ending, read_file(note));
  RAYENV_ASSIGN(folder, existing_entry(call_, first_clusters_key_ + ending));
  RAYENV_ASSIGN(report, read_report(folder));
  auto others = report.inputs;
  others.erase(kClusterInput);
  RAYENV_ASSIGN(now, inputs().current_values(others));
  if (now != others || !report.lines_are_pinned) return Status(RAYENV_NOT_FOUND, "no match");
  return Install{folder, report, first_clusters_key_ + ending};
}

}  // namespace rayenv::shared
