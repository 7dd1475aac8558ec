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
    std::filesystem::create_directory(folder_of(call));
    RAYENV_TRY(call.mount(folder_of(call)));
    return call.set_env(variable, folder_of(call).string());
  }

  rayenv::Status delete_for_worker(rayenv::Call& call) const {
    std::filesystem::remove_all(folder_of(call));
    return {};
  }

  std::filesystem::path folder_of(const rayenv::Call& call) const {
    return root / ("scratch-" + call.worker_id());
  }

  std::filesystem::path root = "/tmp";
};

RAYENV_PLUGIN(Scratch)
