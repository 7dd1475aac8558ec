#include "agent/warm/import_history.h"

#include "agent/base/digest.h"
#include "agent/base/folders.h"
#include "agent/base/log.h"
#include "agent/base/redact.h"
#include "agent/base/tasks.h"
#include "agent/config/preload_setting.h"

namespace rayenv::agent {
namespace {

constexpr double kSlowPackageSeconds = 0.05;
constexpr double kLifetimeSeconds = 14 * 86400;
constexpr size_t kMostRecords = 1024;
// A template gets its preloads and their changed variables in one argument of at most 128 KiB.
constexpr size_t kMostImports = 100;
constexpr size_t kMostChangedBytes = 80'000;

}  // namespace

bool is_within(const std::string& module, const std::string& package) {
  return (module + ".").starts_with(package + ".");
}

std::string env_key_of(const std::string& env_json) {
  const auto values = Json::parse(env_json).flatten();
  Strings words;
  for (const auto& [path, value] : values.items()) {
    const auto text = to_json_text(value);
    if (path.starts_with("/env_vars/")) {
      words.push_back(path);
    } else if (!value.is_null() && text.find("://") == std::string::npos) {
      append(words, {path, text});
    }
  }
  return digest(join(words, "\n"));
}

bool ImportHistory::add(const SlowImport& import) {
  if (!is_module_name(import.module)) return false;
  const std::lock_guard lock(mutex_);
  auto& record = record_of(import.env_key);
  auto& imports = record.imports;
  auto known = std::ranges::find(imports, import.module, &Import::module);
  const bool is_new = known == imports.end();
  if (is_new && imports.size() >= kMostImports) {
    const auto quickest = std::ranges::min_element(imports, {}, &Import::seconds);
    if (quickest->seconds >= import.seconds) return false;
    imports.erase(quickest);
  }
  if (is_new) known = imports.insert(imports.end(), {import.module, import.seconds, {}});
  auto& changed = known->changed_variables;
  const auto count = changed.size();
  for (const auto& name : import.changed_variables) changed.insert(to_utf8(name));
  if (!is_new && changed.size() == count) return false;
  if (to_json_text(imports).size() > kMostChangedBytes) {
    changed.clear();
    record.left_out.emplace(import.module, "a worker had changed too many variables to check");
  }
  save(import.env_key, record);
  return true;
}

bool ImportHistory::leave_out(const std::string& env_key, const std::string& module,
                              const std::string& cause) {
  const std::lock_guard lock(mutex_);
  auto& record = record_of(env_key);
  if (!record.left_out.emplace(module, cause).second) return false;
  save(env_key, record);
  return true;
}

PreloadPlan ImportHistory::optional_preloads(const std::string& env_key, const Strings& listed,
                                             bool is_auto) {
  const std::lock_guard lock(mutex_);
  auto& record = record_of(env_key);
  if (!record.is_saved) {
    if (auto saved = read(folder_ / env_key)) record = std::move(*saved);
    record.is_saved = true;
  }
  PreloadPlan plan;
  for (const auto& [module, cause] : record.left_out) plan.left_out.push_back(module);
  const auto is_allowed = [&](const std::string& module) {
    return std::ranges::none_of(plan.left_out,
                                [&](const auto& out) { return is_within(module, out); });
  };
  std::ranges::copy_if(listed, std::back_inserter(plan.optional), is_allowed);
  const auto slow = is_auto ? slow_packages_in(record) : std::vector<SlowPackage>();
  for (const auto& import : record.imports) {
    const auto has_it = [&](const auto& package) { return is_within(import.module, package.name); };
    if (!is_allowed(import.module) || std::ranges::none_of(slow, has_it)) continue;
    plan.optional.push_back(import.module);
    const auto& changed = import.changed_variables;
    plan.changed_variables[import.module] = {changed.begin(), changed.end()};
  }
  return plan.optional.empty() ? PreloadPlan() : plan;
}

double ImportHistory::seconds_of(const std::string& env_key, const Strings& modules) {
  const std::lock_guard lock(mutex_);
  double seconds = 0;
  for (const auto& import : record_of(env_key).imports) {
    if (contains(modules, import.module)) seconds += import.seconds;
  }
  return seconds;
}

std::map<std::string, std::string> ImportHistory::left_out(const std::string& env_key) {
  const std::lock_guard lock(mutex_);
  return record_of(env_key).left_out;
}

std::vector<SlowPackage> ImportHistory::slow_packages(const std::string& env_key) {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(env_key);
  return found == records_.end() ? std::vector<SlowPackage>() : slow_packages_in(found->second);
}

std::vector<SlowPackage> ImportHistory::slow_packages_in(const Record& record) {
  std::vector<SlowPackage> packages;
  for (const auto& import : record.imports) {
    // Ray itself is always loaded, so its libraries count as packages.
    const auto start = import.module.starts_with("ray.") ? 4 : 0;
    const auto name = import.module.substr(0, import.module.find('.', start));
    auto known = std::ranges::find(packages, name, &SlowPackage::name);
    if (known == packages.end()) known = packages.insert(known, {name, 0, ""});
    known->seconds += import.seconds;
    for (const auto& [module, cause] : record.left_out) {
      if (is_within(import.module, module)) known->left_out = cause;
    }
  }
  std::erase_if(packages,
                [](const auto& package) { return package.seconds < kSlowPackageSeconds; });
  std::ranges::sort(packages, std::greater(), &SlowPackage::seconds);
  return packages;
}

ImportHistory::Record& ImportHistory::record_of(const std::string& env_key) {
  if (records_.size() >= kMostRecords && !records_.contains(env_key)) {
    records_.erase(std::ranges::min_element(records_, {}, [](const auto& each) {
      return std::pair(each.second.is_saved, each.second.began);
    }));
  }
  auto& record = records_[env_key];
  if (unix_time() > record.began + kLifetimeSeconds) {
    record = {.began = unix_time(), .imports = {}, .left_out = {}, .is_saved = record.is_saved};
  }
  return record;
}

std::optional<ImportHistory::Record> ImportHistory::read(const fs::path& file) {
  try {
    auto record = Json::parse(read_file(file).value_or("")).get<Record>();
    if (record.format == 1 && unix_time() < record.began + kLifetimeSeconds) return record;
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void ImportHistory::save(const std::string& env_key, const Record& record) const {
  if (!record.is_saved) return;
  auto status = make_private_folder(folder_);
  if (status.ok()) status = replace_file(folder_ / env_key, to_json_text(record));
  if (!status.ok()) log(Level::kWarning, "cannot save an env's imports: " + status.message());
}

void ImportHistory::remove_expired_files() const {
  for (const auto& file : list_folder(folder_)) {
    std::error_code problem;
    const auto age = fs::file_time_type::clock::now() - fs::last_write_time(file, problem);
    if (!problem && in_seconds(age) > kLifetimeSeconds) fs::remove(file, problem);
  }
}

}  // namespace rayenv::agent
