#include "agent/cli/cache.h"

#include "agent/cli/python.h"
#include "agent/cli/table.h"
#include "agent/config/values.h"
#include "agent/node/plugin_runtime.h"

namespace rayenv::agent {
namespace {

struct Cache {
  static Result<Cache> find() {
    RAYENV_ASSIGN(config, Config::load(node_environ(), std::nullopt));
    RAYENV_ASSIGN(folder, find_cache_dir(config, {}));
    return Cache{config, folder, store_root(folder)};
  }

  Config config;
  fs::path folder;
  fs::path root;
};

std::string label_of(const Stored& stored) {
  return stored.record ? stored.record->label : stored.path.filename().string();
}

int64_t seconds_since_epoch(fs::file_time_type time) {
  const auto since_epoch = std::chrono::file_clock::to_sys(time).time_since_epoch();
  return std::chrono::duration_cast<std::chrono::seconds>(since_epoch).count();
}

std::string ago(fs::file_time_type time) {
  const auto minutes = (std::time(nullptr) - seconds_since_epoch(time)) / 60;
  if (minutes < 120) return std::to_string(std::max<int64_t>(minutes, 0)) + " min ago";
  return minutes < 2880 ? std::to_string(minutes / 60) + " h ago"
                        : std::to_string(minutes / 1440) + " days ago";
}

OrderedJson to_json(const Stored& stored) {
  return {{"plugin", stored.owner},          {"kind", stored.record ? "entry" : "shared"},
          {"label", label_of(stored)},       {"path", stored.path.native()},
          {"size_bytes", stored.size_bytes}, {"last_used", seconds_since_epoch(stored.last_used)},
          {"in_use", stored.in_use}};
}

uint64_t total_bytes(const std::vector<Stored>& all) {
  uint64_t total = 0;
  for (const auto& stored : all) total += stored.size_bytes;
  return total;
}

std::string count_of(size_t count, const char* one, const char* many) {
  return std::to_string(count) + " " + (count == 1 ? one : many);
}

}  // namespace

Result<std::string> list_cache(bool json) {
  RAYENV_ASSIGN(cache, Cache::find());
  auto all = survey_store(cache.root);
  std::ranges::reverse(all);
  const auto limit_bytes = store_sizes(cache.config).total_bytes();
  if (json) {
    auto items = OrderedJson::array();
    for (const auto& stored : all) items.push_back(to_json(stored));
    return pretty_json({{"cache_dir", cache.folder.native()},
                        {"size_bytes", total_bytes(all)},
                        {"limit_bytes", limit_bytes},
                        {"items", items}});
  }
  Table table({"PLUGIN", "SIZE", "USED", "HOLDS"});
  std::map<std::string, std::vector<Stored>> shelves;
  for (const auto& stored : all) {
    if (!stored.record) {
      shelves[stored.owner].push_back(stored);
      continue;
    }
    table.add({stored.owner, format_size(stored.size_bytes),
               stored.in_use ? "in use" : ago(stored.last_used), label_of(stored)});
  }
  for (const auto& [owner, items] : shelves) {
    table.add({owner, format_size(total_bytes(items)), ago(items.front().last_used),
               count_of(items.size(), "download or package", "downloads and packages") +
                   " that its envs share"});
  }
  return cache.folder.string() + " holds " + format_size(total_bytes(all)) + " of at most " +
         format_size(limit_bytes) + "\n" + (all.empty() ? "" : "\n" + table.text());
}

Result<std::string> prune_cache(const std::string& keep, bool json) {
  const auto keep_bytes = parse_cache_size(keep);
  RAYENV_TRY(keep_bytes.status().context("--keep"));
  RAYENV_ASSIGN(cache, Cache::find());
  PluginRuntime node(cache.config,
                     offline_settings(cache.folder, own_python(), installed_plugins()));
  // Load the plugins only if an evicted entry needs its plugin's evict hook.
  std::optional<Status> loaded;
  const auto swept = sweep_store(cache.root, {*keep_bytes}, [&](const Stored& entry) {
    if (!loaded) loaded = node.load_plugins();
    if (loaded->ok()) node.run_evict_hook(entry);
  });
  if (loaded && !loaded->ok()) log(Level::kWarning, "no evict hook ran: " + loaded->message());
  const auto left_bytes = total_bytes(survey_store(cache.root));
  if (json) {
    return pretty_json({{"removed", swept.removed},
                        {"freed_bytes", swept.freed_bytes},
                        {"size_bytes", left_bytes}});
  }
  return "Removed " + count_of(swept.removed, "item", "items") + " and freed " +
         format_size(swept.freed_bytes) + ". " + format_size(left_bytes) + " is left" +
         (left_bytes > *keep_bytes ? ", which is in use.\n" : ".\n");
}

Result<CheckReport> verify_cache(bool json) {
  RAYENV_ASSIGN(cache, Cache::find());
  size_t checked = 0;
  auto damaged = OrderedJson::array();
  Table table({"PLUGIN", "HOLDS", "DAMAGE"});
  for (const auto& stored : survey_store(cache.root)) {
    if (!stored.record) continue;
    ++checked;
    const auto status = verify_entry(stored);
    if (status.ok()) continue;
    damaged.push_back(to_json(stored));
    damaged.back()["damage"] = status.message();
    table.add({stored.owner, label_of(stored), status.message()});
  }
  const auto text =
      damaged.empty() ? "Read " + count_of(checked, "entry", "entries") + ", and found no change.\n"
                      : table.text() + "\n" + std::to_string(damaged.size()) + " of " +
                            count_of(checked, "entry", "entries") +
                            " had changed, and will be made again when next wanted.\n";
  return CheckReport{json ? pretty_json({{"checked", checked}, {"damaged", damaged}}) : text,
                     damaged.empty()};
}

}  // namespace rayenv::agent
