// A plugin for testing `rayenv plugin check`. It creates a file for each worker, and makes the
// mistake that its option "fault" names.
#include <cstdio>
#include <mutex>
#include <rayenv/sdk.hpp>
#include <thread>

namespace rayenv {

using namespace std::chrono_literals;

struct Faulty {
  static constexpr Info kInfo{.name = "faulty", .options = "fault"};

  Status init(Call& call) {
    fault = call.options()["fault"].string().value_or("");
    return {};
  }

  ~Faulty() {
    if (fault == "shutdown") std::abort();
  }

  Status diagnose(Call& /*call*/) const {
    if (fault == "diagnose") std::abort();
    return {};
  }

  Status validate(Call& call) const {
    if (fault == "trusting" && !call.spec().json().is_object()) std::abort();
    return {};
  }

  Status create_for_worker(Call& call) {
    std::puts("a plugin may print");
    if (fault == "crash") std::abort();
    if (fault == "child" && ::fork() == 0) ::_exit(0);
    if (fault == "temporary") RAYENV_TRY(write_file(fs::temp_directory_path() / call.env_id(), ""));
    if (fault == "deaf") std::this_thread::sleep_for(1h);
    if (fault == "descriptor") ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fault == "thread") std::thread([] { ::pause(); }).detach();
    if (fault == "variable") ::setenv("FAULTY", "1", 1);
    const auto file = fs::temp_directory_path() / call.worker_id();
    const std::lock_guard lock(mutex);
    if (fault == "heap") kept.emplace_back(4096, 'x');
    latest = file;
    RAYENV_TRY(write_file(file, ""));
    return call.set_env("FILE", file.native());
  }

  Status delete_for_worker(Call& call) {
    const std::lock_guard lock(mutex);
    const bool shared = fault == "member" && !latest.empty();
    const auto file = shared ? latest : fs::temp_directory_path() / call.worker_id();
    if (fault == "file" || (fault == "forgetful" && latest.empty())) return {};
    if (!fs::remove(file) && fault == "strict" && file == latest) return error("no such file");
    return {};
  }

  std::string fault;
  std::mutex mutex;  // Guards `latest` and `kept`.
  fs::path latest;
  Strings kept;
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::Faulty)
