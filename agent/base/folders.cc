#include "agent/base/folders.h"

#include <fts.h>

#include <algorithm>
#include <array>
#include <memory>

namespace rayenv::agent {

void walk_tree(const fs::path& root,
               const std::function<void(std::string_view, const struct stat&)>& visit) {
  std::string start = root;
  const std::array<char*, 2> roots{start.data(), nullptr};
  const std::unique_ptr<FTS, int (*)(FTS*)> tree(
      ::fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR, nullptr), ::fts_close);
  while (const auto* entry = tree ? ::fts_read(tree.get()) : nullptr) {
    const auto kind = entry->fts_info;
    // fts visits a folder a second time, as FTS_DP or FTS_DNR. That visit is skipped.
    if (kind == FTS_D || kind == FTS_F || kind == FTS_SL || kind == FTS_DEFAULT) {
      visit(entry->fts_path, *entry->fts_statp);
    }
  }
}

Status make_private_folder(const fs::path& folder) {
  const auto action = "cannot make the folder " + folder.string();
  std::error_code problem;
  fs::create_directories(folder.parent_path(), problem);
  if (problem) return system_error(action, problem.value());
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return system_error(action);
  struct stat info {};
  if (::lstat(folder.c_str(), &info) != 0) return system_error(action);
  if (!S_ISDIR(info.st_mode) || info.st_uid != ::geteuid()) {
    return error(action + ": the path exists and is not a folder of this user");
  }
  if (::chmod(folder.c_str(), 0700) != 0) return system_error(action);
  return {};
}

Status remove_tree(const fs::path& root) {
  std::error_code problem;
  fs::remove_all(root, problem);
  if (problem) {
    walk_tree(root, [](const fs::path& path, const struct stat& info) {
      if (S_ISDIR(info.st_mode)) ::chmod(path.c_str(), 0700);
    });
    fs::remove_all(root, problem);
  }
  return problem ? system_error("cannot remove " + root.string(), problem.value()) : Status();
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

Status replace_file(const fs::path& path, std::string_view data, mode_t mode) {
  const fs::path draft = path.string() + ".tmp";
  auto status = write_file(draft, data, mode);
  if (status.ok() && ::rename(draft.c_str(), path.c_str()) != 0) {
    status = system_error("cannot write " + path.string());
  }
  if (!status.ok()) ::unlink(draft.c_str());
  return status;
}

}  // namespace rayenv::agent
