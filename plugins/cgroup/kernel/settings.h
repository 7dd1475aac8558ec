// Limits as values in the kernel's files.
#pragma once

#include "kernel/limits.h"

namespace rayenv::cgroup {

inline constexpr uint64_t kPeriodMicroseconds = 100000;

struct Setting {
  enum Need {
    kAlways,
    kIfPresent,  // A kernel that lacks the file has no use for it.
    kPreferred,  // Its lack is a warning.
  };

  std::string key;  // Of the `cgroup` field.
  std::string controller;
  std::string file;
  std::string value;
  Need need = kAlways;
  std::string reads = {};      // What the kernel shows for it, if not `value`.
  std::string read_from = {};  // Where, if not in `file`.
};

// What gives a cgroup these limits, and lifts those that only `before` has. Devices have no file.
Result<std::vector<Setting>> settings_of(const Limits& limits, const Limits& before, bool unified);
// The controllers that these limits need, with "devices" as one on v2 too.
Strings controllers_of(const Limits& limits, bool unified);
// Whether a line of the file's text shows the setting.
bool shows(const std::string& text, const Setting& setting);

}  // namespace rayenv::cgroup
