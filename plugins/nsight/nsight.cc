// runtime_env={"_nsight": "default"}, or a dict of options for `nsys profile`.
#include <rayenv/sdk.hpp>

#include "commands/profiler.h"
#include "installs/interpreter.h"

namespace rayenv {

struct Nsight {
  static constexpr Info kInfo{
      .name = "nsight", .version = "1.0.0", .priority = 36, .fields = "_nsight"};

  Status validate(Call& call) const {
    RAYENV_ASSIGN(options, settings(call));
    return shared::option_flags({options, "_nsight"}).status();
  }

  Status create(Call& call) const {
    RAYENV_ASSIGN(options, settings(call));
    if (options.empty()) return {};
    const auto output =
        shared::option_text(Value(options, "_nsight")["o"]).value_or("worker_process_%p");
    options.erase("o");
    RAYENV_ASSIGN(flags, shared::option_flags({options, "_nsight"}));
    RAYENV_ASSIGN(reports, shared::report_folder(call, "nsight"));
    RAYENV_ASSIGN(python, shared::python_so_far(call));
    const auto profile = [&](const fs::path& report, const Strings& program) {
      Strings words{"nsys", "profile", "-o", report};
      append(words, flags);
      append(words, program);
      return words;
    };
    RAYENV_TRY(shared::try_profiler(call, reports, [&](const fs::path& trial) {
      return Command{profile(trial / "report", {"true"})};
    }));
    return call.set_interpreter(profile(reports / output, python), RAYENV_EDIT_REPLACE);
  }

  static Result<Json> settings(const Call& call) {
    return shared::profiler_settings(call.spec(),
                                     {{"t", "cuda,cudnn,cublas,nvtx"}, {"stop-on-exit", "true"}});
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::Nsight)
