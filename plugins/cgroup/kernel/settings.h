// Translates limits to values for the kernel's cgroup files.
#pragma once

#include "kernel/limits.h"

namespace rayenv::cgroup {

inline constexpr uint64_t kPeriodMicroseconds = 100000;

struct Setting {
  enum Need {
    kAlways,
    kIfPresent,  // Skipped if the kernel lacks the file.
    kPreferred,  // A failure is only a warning.
  };

  std::string key;  // The key in the `cgroup` field.
  std::string controller;
  std::string file;
  std::string value;
  Need need = kAlways;
  std::string reads = {};      // The text to expect when reading back, if not `value`.
  std::string read_from = {};  // The file to read back, if not `file`.
};

// Returns the settings that apply `limits` and lift the limits that only `before` has. The devices
// limit has no setting.
Result<std::vector<Setting>> settings_of(const Limits& limits, const Limits& before, bool unified);
// Returns the controllers that `limits` needs. "devices" counts as a controller on v2 too.
Strings controllers_of(const Limits& limits, bool unified);
// Returns whether a line of a control file's text shows the setting.
bool shows(const std::string& text, const Setting& setting);

}  // namespace rayenv::cgroup
