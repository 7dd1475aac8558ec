#include "managers/bus.h"

#include <systemd/sd-bus.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <rayenv/text.hpp>

namespace rayenv::cgroup {
namespace {

constexpr const char* kService = "org.freedesktop.systemd1";
constexpr const char* kObject = "/org/freedesktop/systemd1";
constexpr const char* kManager = "org.freedesktop.systemd1.Manager";
constexpr uint64_t kCheckMicroseconds = 50000;
constexpr auto kRestartTimeout = std::chrono::seconds(15);
constexpr int kPausesBetweenTries = 25;

constexpr rayenv_code kUnreachable = 101;
constexpr rayenv_code kUnitExists = 102;
constexpr rayenv_code kJobFailed = 103;

// A bus that has never answered is not restarting, so there is no use in waiting for it.
std::atomic<bool> has_answered = false;

Status checked(int result, rayenv_code code = RAYENV_FAILED) {
  return result >= 0 ? Status() : Status(code, system_error("D-Bus", -result).message());
}

Status status_of(const sd_bus_error* problem) {
  if (problem == nullptr) return {};
  const std::string name = problem->name;
  rayenv_code code = RAYENV_FAILED;
  if (name == "org.freedesktop.systemd1.UnitExists") code = kUnitExists;
  if (contains({"org.freedesktop.systemd1.NoSuchUnit", SD_BUS_ERROR_PROPERTY_READ_ONLY,
                SD_BUS_ERROR_UNKNOWN_OBJECT, SD_BUS_ERROR_UNKNOWN_PROPERTY},
               name)) {
    code = RAYENV_NOT_FOUND;
  }
  // A slice that systemd is stopping takes no new scope until it has stopped.
  if (name == "org.freedesktop.systemd1.TransactionIsDestructive") code = kUnreachable;
  if (contains({SD_BUS_ERROR_DISCONNECTED, SD_BUS_ERROR_NO_REPLY, SD_BUS_ERROR_SERVICE_UNKNOWN,
                SD_BUS_ERROR_NAME_HAS_NO_OWNER},
               name)) {
    code = kUnreachable;
  }
  return {code, problem->message == nullptr ? name : problem->message};
}

// Appends a property's value as a variant.
struct Appender {
  int operator()(uint64_t number) const { return sd_bus_message_append(out, "v", "t", number); }
  int operator()(bool flag) const { return sd_bus_message_append(out, "v", "b", flag ? 1 : 0); }
  int operator()(const std::string& text) const {
    return sd_bus_message_append(out, "v", "s", text.c_str());
  }
  int operator()(const std::vector<uint32_t>& list) const { return array("au", list); }
  int operator()(const std::vector<uint8_t>& list) const { return array("ay", list); }
  int operator()(const Strings& list) const { return array("as", list); }
  int operator()(const Pairs<uint64_t>& list) const { return array("a(st)", list); }
  int operator()(const Pairs<std::string>& list) const { return array("a(ss)", list); }

  int item(const char* type, const std::string& text) const {
    return sd_bus_message_append(out, type, text.c_str());
  }
  int item(const char* type, uint32_t number) const {
    return sd_bus_message_append(out, type, number);
  }
  int item(const char* type, const std::pair<std::string, uint64_t>& pair) const {
    return sd_bus_message_append(out, type, pair.first.c_str(), pair.second);
  }
  int item(const char* type, const std::pair<std::string, std::string>& pair) const {
    return sd_bus_message_append(out, type, pair.first.c_str(), pair.second.c_str());
  }
  template <class List>
  int array(const char* type, const List& list) const {
    int result = sd_bus_message_open_container(out, 'v', type);
    if (result >= 0) result = sd_bus_message_open_container(out, 'a', type + 1);
    for (const auto& each : list) {
      if (result >= 0) result = item(type + 1, each);
    }
    if (result >= 0) result = sd_bus_message_close_container(out);
    return result >= 0 ? sd_bus_message_close_container(out) : result;
  }

  sd_bus_message* out;
};

int append_properties(sd_bus_message* out, const Properties& properties) {
  int result = sd_bus_message_open_container(out, 'a', "(sv)");
  for (const auto& [name, value] : properties) {
    if (result >= 0) result = sd_bus_message_open_container(out, 'r', "sv");
    if (result >= 0) result = sd_bus_message_append(out, "s", name.c_str());
    if (result >= 0) result = std::visit(Appender{out}, value);
    if (result >= 0) result = sd_bus_message_close_container(out);
  }
  return result >= 0 ? sd_bus_message_close_container(out) : result;
}

int on_job_removed(sd_bus_message* message, void* results, sd_bus_error* /*error*/) {
  uint32_t id = 0;
  const char* job = nullptr;
  const char* unit = nullptr;
  const char* result = nullptr;
  if (sd_bus_message_read(message, "uoss", &id, &job, &unit, &result) > 0) {
    (*static_cast<std::map<std::string, std::string>*>(results))[job] = result;
  }
  return 0;
}

}  // namespace

Bus::~Bus() { sd_bus_close_unref(bus_); }

Status Bus::start_unit(const std::string& unit, const Properties& properties) {
  int tries = 0;
  const auto write = [&](sd_bus_message* out) {
    ++tries;
    int result = sd_bus_message_append(out, "ss", unit.c_str(), "fail");
    if (result >= 0) result = append_properties(out, properties);
    return result >= 0 ? sd_bus_message_append(out, "a(sa(sv))", 0) : result;
  };
  auto status = call({.name = "StartTransientUnit", .write = write, .is_job = true});
  // A user manager moves processes through the system bus, and never reconnects to that bus.
  if (status.code() == kJobFailed && ::geteuid() != 0) {
    status = status.hint("if the system bus has restarted, run `systemctl --user daemon-reexec`");
  }
  if (status.code() == kUnitExists && tries > 1) return {};
  return status.context("cannot start " + unit);
}

Status Bus::stop_unit(const std::string& unit) {
  const auto write = [&](auto* out) {
    return sd_bus_message_append(out, "ss", unit.c_str(), "replace");
  };
  return call({.name = "StopUnit", .write = write, .is_job = true}).context("cannot stop " + unit);
}

Status Bus::set_properties(const std::string& unit, const Properties& properties) {
  const auto write = [&](auto* out) {
    const int result = sd_bus_message_append(out, "sb", unit.c_str(), 1);
    return result >= 0 ? append_properties(out, properties) : result;
  };
  return call({"SetUnitProperties", write}).context("cannot change " + unit);
}

Status Bus::kill_unit(const std::string& unit) {
  const auto write = [&](auto* out) {
    return sd_bus_message_append(out, "ssi", unit.c_str(), "all", SIGKILL);
  };
  return call({"KillUnit", write}).context("cannot kill " + unit);
}

Status Bus::reset_failed_unit(const std::string& unit) {
  const auto write = [&](auto* out) { return sd_bus_message_append(out, "s", unit.c_str()); };
  return call({"ResetFailedUnit", write}).context("cannot reset " + unit);
}

Status Bus::get(const std::string& unit, const std::string& type, const char* name,
                const Codec& read) {
  char* object = nullptr;
  RAYENV_TRY(checked(sd_bus_path_encode("/org/freedesktop/systemd1/unit", unit.c_str(), &object)));
  const std::unique_ptr<char, void (*)(void*)> owner(object, std::free);
  const auto interface = std::string(kService) + "." + type;
  const auto write = [&](auto* out) {
    return sd_bus_message_append(out, "ss", interface.c_str(), name);
  };
  return call({.name = "Get", .write = write, .read = read, .properties_of = object});
}

Result<std::string> Bus::unit_text(const std::string& unit, const std::string& type,
                                   const char* name) {
  std::string text;
  RAYENV_TRY(get(unit, type, name, [&](auto* in) {
    const char* value = "";
    const int result = sd_bus_message_read(in, "v", "s", &value);
    text = value;
    return result;
  }));
  return text;
}

Result<bool> Bus::unit_has_items(const std::string& unit, const std::string& type,
                                 const char* name) {
  bool has_items = false;
  RAYENV_TRY(get(unit, type, name, [&](auto* in) {
    // The list is inside the variant, and for some properties is the last member of a struct.
    char kind = 0;
    const char* contents = nullptr;
    int result = 0;
    while (kind != SD_BUS_TYPE_ARRAY) {
      result = sd_bus_message_peek_type(in, &kind, &contents);
      if (result <= 0) return result;
      result = contents == nullptr ? sd_bus_message_skip(in, nullptr)
                                   : sd_bus_message_enter_container(in, kind, contents);
      if (result < 0) return result;
    }
    has_items = sd_bus_message_at_end(in, 0) == 0;
    return result;
  }));
  return has_items;
}

Result<uint64_t> Bus::manager_number(const char* name) {
  uint64_t number = 0;
  const auto write = [&](auto* out) { return sd_bus_message_append(out, "ss", kManager, name); };
  const auto read = [&](auto* in) { return sd_bus_message_read(in, "v", "t", &number); };
  RAYENV_TRY(call({.name = "Get", .write = write, .read = read, .properties_of = kObject}));
  return number;
}

Status Bus::call(const Method& method) {
  const auto deadline = std::chrono::steady_clock::now() + kRestartTimeout;
  while (true) {
    auto status = call_once(method);
    if (status.code() != kUnreachable) return status;
    bus_ = sd_bus_close_unref(bus_);  // A dropped connection cannot be reused.
    if (address_ != kUsual) return error("cannot reach systemd: " + status.message());
    if (has_answered && std::chrono::steady_clock::now() < deadline) {
      for (int i = 0; i < kPausesBetweenTries; ++i) RAYENV_TRY(pause_());
    } else if (::geteuid() == 0) {
      return error("cannot reach systemd on the system bus: " + status.message());
    } else {
      return error("cannot reach systemd on the user bus: " + status.message())
          .hint(
              "start the node from a login session, or run `loginctl enable-linger` and set "
              "XDG_RUNTIME_DIR");
    }
  }
}

Status Bus::call_once(const Method& method) {
  if (bus_ == nullptr) RAYENV_TRY(connect());
  const bool on_manager = method.properties_of.empty();
  sd_bus_message* raw = nullptr;
  RAYENV_TRY(checked(sd_bus_message_new_method_call(
                         bus_, &raw, kService, on_manager ? kObject : method.properties_of.c_str(),
                         on_manager ? kManager : "org.freedesktop.DBus.Properties", method.name),
                     kUnreachable));
  const Message request(raw, sd_bus_message_unref);
  RAYENV_TRY(checked(method.write(raw)));

  Message reply(nullptr, sd_bus_message_unref);
  const auto keep = [](sd_bus_message* message, void* target, sd_bus_error* /*error*/) {
    static_cast<Message*>(target)->reset(sd_bus_message_ref(message));
    return 0;
  };
  sd_bus_slot* slot = nullptr;
  RAYENV_TRY(checked(sd_bus_call_async(bus_, &slot, raw, keep, &reply, 0), kUnreachable));
  const std::unique_ptr<sd_bus_slot, sd_bus_slot* (*)(sd_bus_slot*)> pending(slot,
                                                                             sd_bus_slot_unref);
  RAYENV_TRY(wait_until([&] { return reply != nullptr; }));
  auto status = status_of(sd_bus_message_get_error(reply.get()));
  if (status.code() != kUnreachable && address_ == kUsual) has_answered = true;
  if (!status.ok()) return status;
  if (!method.is_job) return method.read ? checked(method.read(reply.get())) : Status();

  const char* job = nullptr;
  RAYENV_TRY(checked(sd_bus_message_read(reply.get(), "o", &job)));
  RAYENV_TRY(wait_until([&] { return results_.contains(job); }));
  return results_[job] == "done"
             ? Status()
             : Status(kJobFailed, "systemd's job ended as '" + results_[job] + "'");
}

Status Bus::connect() {
  if (address_ == kPrivateSocket) {
    RAYENV_TRY(checked(sd_bus_new(&bus_)));
    RAYENV_TRY(checked(sd_bus_set_address(bus_, ("unix:path=" + socket_).c_str())));
    return checked(sd_bus_start(bus_), kUnreachable);
  }
  const bool is_system = ::geteuid() == 0 || address_ == kSystemBus;
  const int result = is_system ? sd_bus_open_system(&bus_) : sd_bus_open_user(&bus_);
  if (result == -ENOMEDIUM) return {kUnreachable, "XDG_RUNTIME_DIR is not set"};
  RAYENV_TRY(checked(result, kUnreachable));
  return checked(sd_bus_match_signal_async(bus_, nullptr, kService, kObject, kManager, "JobRemoved",
                                           on_job_removed, nullptr, &results_),
                 kUnreachable);
}

Status Bus::wait_until(const std::function<bool()>& done) {
  while (!done()) {
    const int handled = sd_bus_process(bus_, nullptr);
    RAYENV_TRY(checked(handled, kUnreachable));
    if (handled == 0 && sd_bus_wait(bus_, kCheckMicroseconds) <= 0) RAYENV_TRY(pause_());
  }
  return {};
}

}  // namespace rayenv::cgroup
