#include "kernel/device_filter.h"

#include <linux/bpf.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstring>

#include "kernel/control.h"

namespace rayenv::cgroup {
namespace {

constexpr unsigned kAnyMinor = ~0U;

Devices with_standard_devices(Devices devices) {
  constexpr std::array<DeviceNumber, 8> kUsual{
      {{1, 3}, {1, 5}, {1, 7}, {1, 8}, {1, 9}, {5, 0}, {5, 2}, {136, kAnyMinor}}};
  for (const auto& number : kUsual) devices.push_back({"", false, number, "rwm"});
  return devices;
}

// The kernel wants every byte that a command does not use to be zero.
bpf_attr blank_request() {
  bpf_attr request;
  std::memset(&request, 0, sizeof(request));
  return request;
}

int bpf(bpf_cmd command, bpf_attr& request) {
  return static_cast<int>(::syscall(SYS_bpf, command, &request, sizeof(request)));
}

UniqueFd open_folder(const fs::path& folder) {
  return UniqueFd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// The program gets a bpf_cgroup_dev_ctx in register 1, and returns 1 in register 0 to allow.
std::vector<bpf_insn> compile(const Devices& devices) {
  enum : uint8_t { kResult, kScratch, kType, kAccess, kMajor, kMinor };
  constexpr uint8_t kLoad = BPF_LDX | BPF_MEM | BPF_W;
  constexpr uint8_t kSkipUnless = BPF_JMP | BPF_JNE;
  constexpr bpf_insn kExit{BPF_JMP | BPF_EXIT, 0, 0, 0, 0};
  std::vector<bpf_insn> program{
      {kLoad, kType, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, access_type), 0},
      {BPF_ALU | BPF_AND, kType, 0, 0, 0xffff},
      {kLoad, kAccess, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, access_type), 0},
      {BPF_ALU | BPF_RSH, kAccess, 0, 0, 16},
      {kLoad, kMajor, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, major), 0},
      {kLoad, kMinor, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, minor), 0}};
  for (const auto& device : devices) {
    const auto unless = [&](char letter, int32_t bit) {
      return device.access.find(letter) == std::string::npos ? bit : 0;
    };
    const int32_t denied = unless('r', BPF_DEVCG_ACC_READ) | unless('w', BPF_DEVCG_ACC_WRITE) |
                           unless('m', BPF_DEVCG_ACC_MKNOD);
    const int32_t type = device.is_block ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR;
    std::vector<bpf_insn> rule{
        {BPF_ALU | BPF_MOV | BPF_X, kScratch, kAccess, 0, 0},
        {BPF_ALU | BPF_AND, kScratch, 0, 0, denied},
        {kSkipUnless, kScratch, 0, 0, 0},
        {kSkipUnless, kType, 0, 0, type},
        {kSkipUnless, kMajor, 0, 0, static_cast<int32_t>(device.number.major)}};
    if (device.number.minor != kAnyMinor) {
      rule.push_back({kSkipUnless, kMinor, 0, 0, static_cast<int32_t>(device.number.minor)});
    }
    rule.insert(rule.end(), {{BPF_ALU | BPF_MOV, kResult, 0, 0, 1}, kExit});
    for (size_t i = 0; i < rule.size(); ++i) {
      if (rule[i].code == kSkipUnless) rule[i].off = static_cast<int16_t>(rule.size() - i - 1);
    }
    program.insert(program.end(), rule.begin(), rule.end());
  }
  program.insert(program.end(), {{BPF_ALU | BPF_MOV, kResult, 0, 0, 0}, kExit});
  return program;
}

Status attach_program(const Devices& devices, const fs::path& folder) {
  const auto program = compile(devices);
  auto load = blank_request();
  load.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  load.insns = reinterpret_cast<uintptr_t>(program.data());
  load.insn_cnt = static_cast<uint32_t>(program.size());
  load.license = reinterpret_cast<uintptr_t>("");
  UniqueFd loaded(bpf(BPF_PROG_LOAD, load));
  // Before Linux 5.11 a program counts as locked memory, even for root.
  if (rlimit before{}; !loaded && ::geteuid() == 0 && ::getrlimit(RLIMIT_MEMLOCK, &before) == 0) {
    const rlimit none{RLIM_INFINITY, RLIM_INFINITY};
    ::setrlimit(RLIMIT_MEMLOCK, &none);
    loaded.reset(bpf(BPF_PROG_LOAD, load));
    ::setrlimit(RLIMIT_MEMLOCK, &before);
  }
  if (!loaded) return system_error("cannot load a BPF device filter").hint("BPF needs root");
  const auto target = open_folder(folder);
  auto attach = blank_request();
  attach.target_fd = static_cast<uint32_t>(target.get());
  attach.attach_bpf_fd = static_cast<uint32_t>(loaded.get());
  attach.attach_type = BPF_CGROUP_DEVICE;
  attach.attach_flags = BPF_F_ALLOW_MULTI;
  if (bpf(BPF_PROG_ATTACH, attach) != 0) return system_error("cannot attach a BPF device filter");
  return {};
}

bool has_program(const fs::path& folder, bpf_attach_type type) {
  const auto target = open_folder(folder);
  auto request = blank_request();
  request.query.target_fd = static_cast<uint32_t>(target.get());
  request.query.attach_type = type;
  return bpf(BPF_PROG_QUERY, request) == 0 && request.query.prog_cnt > 0;
}

}  // namespace

Status allow_only(const Devices& devices, const fs::path& folder, bool unified) {
  if (unified) return attach_program(with_standard_devices(devices), folder);
  RAYENV_TRY(write_control(folder / "devices.deny", "a"));
  for (const auto& [path, is_block, number, access] : with_standard_devices(devices)) {
    const auto numbers =
        number.minor == kAnyMinor ? std::to_string(number.major) + ":*" : number.text();
    const auto allowed =
        write_control(folder / "devices.allow", (is_block ? "b " : "c ") + numbers + " " + access);
    // The node itself may be denied a standard device, so only a requested device can fail.
    if (!path.empty()) RAYENV_TRY(allowed);
  }
  return {};
}

bool filters_devices(const fs::path& folder, bool unified) {
  if (unified) return has_program(folder, BPF_CGROUP_DEVICE);
  const auto list = read_file(folder / "devices.list");
  return list.ok() && !list->starts_with('a');
}

bool filters_network(const fs::path& unified_folder) {
  return has_program(unified_folder, BPF_CGROUP_INET_INGRESS) ||
         has_program(unified_folder, BPF_CGROUP_INET_EGRESS);
}

}  // namespace rayenv::cgroup
