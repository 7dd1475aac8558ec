// What Ray's two profiler fields have in common.
#pragma once

#include <functional>
#include <rayenv/call.hpp>

namespace rayenv::shared {

// The field's dict, `defaults` for "default", or an empty dict if it asks for nothing.
Result<Json> profiler_settings(const Value& field, const Json& defaults);

// An option's value as text. Ray's go through a shell, so quotes around a whole one are taken off.
Result<std::string> option_text(const Value& value);

// `-k VALUE` for a key of one letter, and `--key=VALUE` for any other.
Result<Strings> option_flags(const Value& options);

// Makes a folder among the node's logs, for the workers' reports.
Result<fs::path> report_folder(const Call& call, const std::string& name);

// Runs the command that `Command describe(folder)` gives for a passing folder below `reports`.
Status try_profiler(const Call& call, const fs::path& reports,
                    const std::function<Command(const fs::path&)>& describe);

}  // namespace rayenv::shared
