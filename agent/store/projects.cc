#include "agent/store/projects.h"

#include <rayenv/value.hpp>

#include "agent/base/digest.h"
#include "agent/base/folders.h"
#include "agent/base/log.h"
#include "agent/base/process_table.h"
#include "agent/ray/submitted_jobs.h"

namespace rayenv::agent {
namespace {

constexpr uint64_t kRaysProjectLimit = uint64_t{10} << 30;
// This suffix follows the size in the hold file of a project made with RAYENV_FETCH_KEEP_FILE. The
// plugin may install the file in that folder, so the folder is measured again at its first release.
constexpr const char* kMeasureAgain = " so far";

// The notes (metadata files) for the projects in RESOURCES/PLUGIN_files are kept in
// RESOURCES/rayenv/PLUGIN_files. NAME is the name of a project's folder, and KEY is a hash of the
// URI and the flags.
//
// - held/NAME has the project's size when it was unpacked. Each user of the project has a shared
//   lock on this file, and the file's time is the last use.
// - unpacked/NAME is empty. Its time is when unpacking finished.
// - uris/KEY/lock is locked while the URI is being opened.
// - uris/KEY/HASH has the NAME with this content. A NAME is never reused for other content.
// - uris/KEY/latest has the NAME with the URI's latest content, unless that is known to be
//   outdated.
// - uris/KEY/job-ID has the NAME that this job got first.
// - uris/KEY/job-ID-ENV has the NAME that this env of the job got.
fs::path notes_of(const fs::path& projects_dir) {
  return projects_dir.parent_path() / "rayenv" / projects_dir.filename();
}

fs::path hold_file_of(const fs::path& folder) {
  return notes_of(folder.parent_path()) / "held" / folder.filename();
}

fs::path unpacked_note_of(const fs::path& folder) {
  return notes_of(folder.parent_path()) / "unpacked" / folder.filename();
}

// As in Ray, files that jobs write to a project do not count toward its size.
uint64_t unpacked_size(const fs::path& hold_file) {
  return std::strtoull(read_file(hold_file).value_or("").c_str(), nullptr, 10);
}

uint64_t measure_project(const fs::path& folder) {
  uint64_t size = 0;
  walk_tree(folder, [&](std::string_view, const struct stat& info) {
    size += static_cast<uint64_t>(std::max<off_t>(S_ISREG(info.st_mode) ? info.st_size : 0, 1));
  });
  return size;
}

// Returns whether a job has written a file in the folder, other than Python bytecode.
bool has_written_files(const fs::path& folder) {
  struct stat note {};
  if (::stat(unpacked_note_of(folder).c_str(), &note) != 0) return true;
  const auto time_of = [](const timespec& time) { return std::pair(time.tv_sec, time.tv_nsec); };
  bool found = false;
  walk_tree(folder, [&](std::string_view path, const struct stat& info) {
    found = found || (!S_ISDIR(info.st_mode) && !path.ends_with(".pyc") &&
                      time_of(info.st_ctim) > time_of(note.st_mtim));
  });
  return found;
}

void evict_projects(const fs::path& projects_dir, uint64_t limit_bytes) {
  std::multimap<fs::file_time_type, fs::path> by_last_use;
  uint64_t total = 0;
  for (const auto& file : list_folder(notes_of(projects_dir) / "held")) {
    const auto size = unpacked_size(file);
    std::error_code ignored;
    if (size > 0) by_last_use.emplace(fs::last_write_time(file, ignored), file);
    total += size;
  }
  for (const auto& [time, file] : by_last_use) {
    if (total <= limit_bytes) return;
    const auto lock = FileLock::take_if_free(file);
    if (!lock) continue;
    total -= std::min(total, unpacked_size(file));
    // Rename the folder first, so that a crash cannot leave a partial folder under its name.
    const auto aside = notes_of(projects_dir) / ("evicted-" + new_copy_name());
    ::rename((projects_dir / file.filename()).c_str(), aside.c_str());
    (void)write_file(file, "");
    (void)remove_tree(aside);
    log(Level::kInfo, "evicted the project " + (projects_dir / file.filename()).string());
  }
}

class ProjectOpener {
 public:
  ProjectOpener(const ProjectSettings& settings, const FetchContext& context,
                const ProjectRequest& request)
      : context_(context),
        request_(request),
        projects_dir_(settings.resources_dir / (context.request.owner + "_files")),
        notes_(notes_of(projects_dir_) / "uris" /
               digest(std::to_string(request.flags) + request.source.uri)) {
    const auto own = settings.limit_bytes.find(to_lower(context.request.owner));
    if (own != settings.limit_bytes.end()) limit_bytes_ = own->second;
  }

  Result<OpenProject> open() {
    const auto exclusive_lock =
        FileLock::take(notes_ / "lock", FileLock::Kind::kExclusive, context_.stop);
    RAYENV_TRY(exclusive_lock.status());
    const auto latest = held("latest");
    const auto& source = request_.source;
    if (latest && source.scheme == "gcs" && names_fixed_content(source)) {
      return OpenProject{latest, nullptr};
    }
    const auto job_note = "job-" + request_.job_id;
    const auto first = request_.job_id.empty() ? nullptr : held(job_note);
    if (first && is_in_jobs_own_env()) return OpenProject{first, nullptr};
    const auto env_note = job_note + "-" + request_.env_id;
    auto earlier = held(env_note);
    if (!earlier) earlier = first;
    if (earlier && has_running_driver() && has_written_files(earlier->folder())) {
      return OpenProject{earlier, nullptr};
    }

    auto current = check_for_change(latest);
    // A submitted job's entrypoint and its workers must run the same code.
    if (!first && has_had_other_content(current)) {
      if (const auto inherited = folder_of_driver()) current = OpenProject{inherited, nullptr};
    }
    if (current.ok() && !first) RAYENV_TRY(note(job_note, *current->project));
    if (current.ok()) RAYENV_TRY(note(env_note, *current->project));
    return current;
  }

 private:
  bool keeps_file() const { return (request_.flags & RAYENV_FETCH_KEEP_FILE) != 0; }

  // Holds and returns the project that a note names. Returns null if the note or the folder is
  // gone.
  std::shared_ptr<Project> held(const std::string& note_name) const {
    const auto name = read_file(notes_ / note_name).value_or("");
    if (name.empty()) return nullptr;
    const auto project = Project::hold(projects_dir_ / name, limit_bytes_).value_or(nullptr);
    std::error_code ignored;
    return project && fs::is_directory(project->folder(), ignored) ? project : nullptr;
  }

  Status note(const std::string& name, const Project& project) const {
    return replace_file(notes_ / name, project.folder().filename().native());
  }

  Result<OpenProject> check_for_change(const std::shared_ptr<Project>& latest) const {
    const auto content = read_content(context_, request_.source, latest != nullptr);
    if (!content.status.ok()) {
      if (content.is_changed) ::unlink((notes_ / "latest").c_str());
      if (!latest || content.is_changed || content.status.code() == RAYENV_CANCELLED) {
        return content.status;
      }
      context_.notify(fallback_notice(request_.source, content.status));
      return OpenProject{latest, nullptr};
    }
    auto project = held(content.hash);
    if (!project) {
      ::unlink((notes_ / "latest").c_str());
      RAYENV_ASSIGN(unpacked, unpack(content));
      project = unpacked;
    }
    RAYENV_TRY(note("latest", *project));
    return OpenProject{project, content.download};
  }

  // Reserves a folder name: Ray's name for the URI's first content, and Ray's name plus a number
  // for each later content.
  Result<std::string> reserve_name() const {
    const auto first = ray_folder_name(request_.source);
    // A kept file never gets Ray's name, because Ray's agent would treat a folder of that name as
    // the installed wheel.
    for (int number = keeps_file() ? 2 : 1;; ++number) {
      const auto name = number == 1 ? first : first + "_" + std::to_string(number);
      // Ray's own agent may have made the folder, for another node in this session folder.
      if (::access((projects_dir_ / name).c_str(), F_OK) == 0) continue;
      const auto file = hold_file_of(projects_dir_ / name);
      if (UniqueFd(::open(file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600)))
        return name;
      if (errno != EEXIST) return system_error("cannot write " + file.string());
    }
  }

  Result<std::shared_ptr<Project>> unpack(const Content& content) const {
    const auto draft = notes_ / "draft";
    RAYENV_TRY(remove_tree(draft));
    const auto notes = notes_of(projects_dir_);
    for (const auto& folder : {draft, projects_dir_, notes / "held", notes / "unpacked"}) {
      std::error_code problem;
      fs::create_directories(folder, problem);
      if (problem) return system_error("cannot make " + folder.string(), problem.value());
    }
    const auto status = content.write_to(draft, context_, request_.source, request_.flags);
    auto project = status.ok() ? publish(draft, content.hash) : status;
    (void)remove_tree(draft);
    return project;
  }

  Result<std::shared_ptr<Project>> publish(const fs::path& draft, const std::string& hash) const {
    const auto earlier = read_file(notes_ / hash);
    RAYENV_ASSIGN(name, earlier.ok() ? earlier : reserve_name());
    RAYENV_ASSIGN(project, Project::hold(projects_dir_ / name, limit_bytes_));
    RAYENV_TRY(
        write_file(hold_file_of(project->folder()),
                   std::to_string(measure_project(draft)) + (keeps_file() ? kMeasureAgain : "")));
    RAYENV_TRY(replace_file(unpacked_note_of(project->folder()), ""));
    // If Ray's own agent has made the folder meanwhile, it has unpacked the same URI there.
    if (::rename(draft.c_str(), project->folder().c_str()) != 0 && errno != ENOTEMPTY) {
      return system_error("cannot make " + project->folder().string());
    }
    RAYENV_TRY(note(hash, *project));
    evict_projects(projects_dir_, limit_bytes_);
    return project;
  }

  bool names_uri(const Job& job) const {
    const auto values = Json::parse(job.runtime_env, nullptr, false).flatten();
    return std::find(values.begin(), values.end(), request_.source.uri) != values.end();
  }

  // If GCS cannot be reached, returns true so that the job keeps its content, as under Ray's agent.
  bool is_in_jobs_own_env() const {
    const auto job = context_.gcs.find_job(request_.job_id);
    return job.ok() ? names_uri(*job) : job.status().code() != RAYENV_NOT_FOUND;
  }

  // Returns false for the jobs of Serve's replicas, which belong either to a job that has ended or
  // to the dashboard's job, which never ends.
  bool has_running_driver() const {
    const auto job = context_.gcs.find_job(request_.job_id);
    return job.ok() && !job->is_dead && job->ray_namespace != kDashboardNamespace;
  }

  Strings content_notes() const {
    constexpr size_t kHashDigits = 32;
    Strings names;
    for (const auto& file : list_folder(notes_)) {
      const std::string name = file.filename();
      if (name.size() == kHashDigits && !name.starts_with("job-")) names.push_back(name);
    }
    return names;
  }

  bool has_had_other_content(const Result<OpenProject>& current) const {
    return content_notes().size() > (current.ok() ? 1 : 0);
  }

  // Returns the project that the job's driver uses for this URI, if the driver is on this node.
  std::shared_ptr<Project> folder_of_driver() const {
    const auto job = await_job(context_.gcs, request_.job_id);
    if (!job.ok() || job->driver_node != request_.node_id || !names_uri(*job)) return nullptr;
    const auto driver = Process::read(static_cast<pid_t>(job->driver_pid));
    if (!driver) return nullptr;
    const auto entries = split(lookup(driver->variables(), "PYTHONPATH"), ':');
    for (const auto& hash : content_notes()) {
      auto project = held(hash);
      const auto is_inside = [&](const std::string& entry) {
        return (entry + "/").starts_with(project->folder().native() + "/");
      };
      if (project && std::ranges::any_of(entries, is_inside)) return project;
    }
    return nullptr;
  }

  const FetchContext& context_;
  const ProjectRequest& request_;
  const fs::path projects_dir_;
  const fs::path notes_;
  uint64_t limit_bytes_ = kRaysProjectLimit;
};

}  // namespace

Result<std::shared_ptr<Project>> Project::hold(const fs::path& folder, uint64_t limit_bytes) {
  RAYENV_ASSIGN(lock, FileLock::take(hold_file_of(folder), FileLock::Kind::kShared, {}));
  return std::make_shared<Project>(folder, limit_bytes, std::move(lock));
}

Project::Project(fs::path folder, uint64_t limit_bytes, FileLock lock)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes), lock_(std::move(lock)) {}

Project::~Project() {
  if (read_file(hold_file_of(folder_)).value_or("").ends_with(kMeasureAgain)) {
    (void)write_file(hold_file_of(folder_), std::to_string(measure_project(folder_)));
  }
  std::error_code ignored;
  fs::last_write_time(hold_file_of(folder_), fs::file_time_type::clock::now(), ignored);
  lock_.reset();
  evict_projects(folder_.parent_path(), limit_bytes_);
}

Result<OpenProject> open_project(const ProjectSettings& settings, const FetchContext& context,
                                 const ProjectRequest& request) {
  return ProjectOpener(settings, context, request).open();
}

}  // namespace rayenv::agent
