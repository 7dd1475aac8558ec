// runtime_env={"scratch": {"variable": "TMPDIR"}} gives each worker a folder that goes with it.
#include <rayenv/sdk.hpp>

struct Scratch {
  static constexpr rayenv::Info kInfo{.name = "scratch", .version = "1.0.0", .options = "root"};

  rayenv::Status init(rayenv::Call& call) {
    if (!call.options()["root"].present()) return {};
    RAYENV_ASSIGN(folder, call.options()["root"].string());
    root = folder;
    return {};
  }

  rayenv::Status validate(rayenv::Call& call) const {
    RAYENV_TRY(call.spec().only_keys({"variable"}));
    return call.spec()["variable"].string().status();
  }

  rayenv::Status create_for_worker(rayenv::Call& call) const {
    RAYENV_ASSIGN(variable, call.spec()["variable"].string());
    const auto folder = root / ("scratch-" + call.worker_id());
    RAYENV_TRY(call.set_fact("scratch.folder", folder.string()));
    std::filesystem::create_directory(folder);
    RAYENV_TRY(call.mount(folder));
    return call.set_env(variable, folder.string());
  }

  // After a crash this runs in a later agent, whose options may differ. The fact is saved.
  rayenv::Status delete_for_worker(rayenv::Call& call) const {
    const auto folder = call.fact("scratch.folder");
    if (folder.ok()) std::filesystem::remove_all(*folder);
    return {};
  }

  std::filesystem::path root = "/tmp";
};

RAYENV_PLUGIN(Scratch)
