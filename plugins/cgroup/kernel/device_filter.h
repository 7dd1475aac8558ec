// Restricts a cgroup to a list of devices: through files on v1, and a BPF program on v2.
#pragma once

#include <rayenv/files.hpp>

#include "kernel/devices.h"

namespace rayenv::cgroup {

// Also allows what systemd's DevicePolicy=closed does: null, zero, full, random and terminals.
Status allow_only(const Devices& devices, const fs::path& folder, bool unified);
// Returns whether the cgroup has a device filter. On v2 only root can tell; other users get false.
bool filters_devices(const fs::path& folder, bool unified);
bool filters_network(const fs::path& unified_folder);

}  // namespace rayenv::cgroup
