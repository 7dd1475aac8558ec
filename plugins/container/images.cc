#include "images.h"

namespace rayenv::container {
namespace {

constexpr const char* kProbe =
#include "probe.inc"
    ;

Result<std::string> probe(const Call& call, const Podman& podman, Run run) {
  Status first_failure;
  for (const char* python : {"python", "python3"}) {
    run.python = python;
    RAYENV_ASSIGN(command, podman.run_command(call, run));
    append(command, {"-c", kProbe});
    const auto output = call.output({command});
    const auto lines = split(output.value_or(""), '\n');
    if (!lines.empty()) return lines.back();
    if (first_failure.ok())
      first_failure = output.ok() ? error("python printed nothing") : output.status();
    RAYENV_TRY(call.wait());
  }
  return first_failure;
}

std::string minor_of(const std::string& version) {
  return version.substr(0, version.find('.', version.find('.') + 1));
}

// Ray runs a worker of a different version and only prints an error. That works across patch
// releases. Across minor releases, pickled code does not load or the raylet's flags are unknown.
Status check_versions(const Call& call, const Value& found, const std::string& name) {
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON_VERSION));
  RAYENV_ASSIGN(node_ray, call.fact(RAYENV_FACT_NODE_RAY_VERSION));
  const auto python = found["python_version"].string().value_or("");
  const auto ray = found["ray_version"].string();
  const auto advice = "use an image with Python " + node_python + " and Ray " + node_ray;
  if (minor_of(python) != minor_of(node_python)) {
    return error("the image " + name + " has Python " + python + ", but the node runs " +
                 node_python)
        .hint(advice);
  }
  if (!ray.ok()) return error("the Python of the image " + name + " has no Ray").hint(advice);
  if (minor_of(*ray) == minor_of(node_ray)) return {};
  return error("the image " + name + " has Ray " + *ray + ", but the node runs " + node_ray)
      .hint(advice);
}

}  // namespace

Result<std::string> Images::get(const Call& call, const Podman& podman, const std::string& name,
                                const RunOptions& options) {
  std::unique_lock lock(mutex_);
  while (!busy_.insert(name).second) {
    lock.unlock();
    RAYENV_TRY(call.wait(std::chrono::milliseconds(50)));
    lock.lock();
  }
  lock.unlock();
  const auto release = [&](const std::string* busy_name) {
    const std::lock_guard guard(mutex_);
    busy_.erase(*busy_name);
  };
  const std::unique_ptr<const std::string, decltype(release)> turn(&name, release);
  return find_or_pull(call, podman, name, options);
}

Result<std::string> Images::find_or_pull(const Call& call, const Podman& podman,
                                         const std::string& name, const RunOptions& options) {
  const auto policies = options.values({"--pull"});
  const auto policy = policies.empty() ? "missing" : to_lower(policies.back());
  if (policy != "always" && policy != "newer") {
    auto id = podman.inspect(call, name);
    if (id.status().code() == RAYENV_NOT_FOUND) {
      return id.status().hint("install podman 4 or later on the node");
    }
    std::unique_lock lock(mutex_);
    const auto earlier = pulled_.contains(name) ? pulled_[name] : "";
    lock.unlock();
    if (!id.ok() && !earlier.empty()) id = podman.inspect(call, earlier);
    if (id.ok() || id.status().code() == RAYENV_CANCELLED) return id;
    if (policy == "never") {
      return error("the image " + name + " is not on this node, and run_options has --pull=never");
    }
  }
  call.log("pulling the image " + name);
  auto id = podman.pull(call, name, options.for_pull());
  // Like podman, use the local image if the registry cannot say whether it has a newer image.
  if (policy == "newer" && id.status().code() == RAYENV_FAILED) {
    if (auto present = podman.inspect(call, name); present.ok()) return present;
  }
  if (!id.ok()) return id.status().context("cannot pull the image " + name);
  const std::lock_guard lock(mutex_);
  pulled_[name] = *id;
  return id;
}

Result<ImageInfo> probe_image(const Call& call, const Podman& podman, Run run,
                              const std::string& name, const std::string& key) {
  RAYENV_ASSIGN(folder,
                call.store_entry({key, "about " + name}, [&](const fs::path& empty) -> Status {
                  call.log("inspecting the image " + name);
                  const auto line = probe(call, podman, std::move(run));
                  if (!line.ok())
                    return line.status().context("cannot run python in the image " + name);
                  return write_file(empty / "probe.json", *line);
                }));
  RAYENV_ASSIGN(text, read_file(folder / "probe.json"));
  const auto json = Json::parse(text, nullptr, false);
  const Value found(json, "what the image's python printed");
  RAYENV_ASSIGN(python, found["python"].string());
  RAYENV_TRY(check_versions(call, found, name));
  RAYENV_ASSIGN(worker, found["worker"].string());
  return ImageInfo{python, worker};
}

}  // namespace rayenv::container
