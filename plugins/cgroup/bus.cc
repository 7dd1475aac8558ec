#include "bus.h"

#include <systemd/sd-bus.h>
#include <unistd.h>

#include <csignal>

namespace rayenv::cgroup {
namespace {

constexpr const char* kService = "org.freedesktop.systemd1";
constexpr const char* kObject = "/org/freedesktop/systemd1";
constexpr const char* kManager = "org.freedesktop.systemd1.Manager";
constexpr uint64_t kCheckMicroseconds = 50000;

Status checked(int result) {
  return result >= 0 ? Status() : error(system_error("D-Bus", -result).message());
}

class BusError {
 public:
  BusError() = default;
  BusError(const BusError&) = delete;
  BusError& operator=(const BusError&) = delete;
  ~BusError() { sd_bus_error_free(&error_); }

  sd_bus_error* get() { return &error_; }
  Status status(int result) const {
    if (result >= 0 || error_.message == nullptr) return checked(result);
    const bool unknown =
        sd_bus_error_has_name(&error_, "org.freedesktop.systemd1.NoSuchUnit") != 0 ||
        sd_bus_error_has_name(&error_, SD_BUS_ERROR_PROPERTY_READ_ONLY) != 0;
    return {unknown ? RAYENV_NOT_FOUND : RAYENV_FAILED, error_.message};
  }

 private:
  sd_bus_error error_{};
};

int append_property(sd_bus_message* message, const char* name,
                    const Properties::mapped_type& value) {
  if (const auto* number = std::get_if<uint64_t>(&value)) {
    return sd_bus_message_append(message, "(sv)", name, "t", *number);
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    return sd_bus_message_append(message, "(sv)", name, "s", text->c_str());
  }
  return sd_bus_message_append(message, "(sv)", name, "au", 1, std::get<uint32_t>(value));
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

Result<std::unique_ptr<Bus>> Bus::connect(std::function<Status()> check) {
  auto self = std::make_unique<Bus>(std::move(check));
  const bool is_root = ::geteuid() == 0;
  int result = is_root ? sd_bus_open_system(&self->bus_) : sd_bus_open_user(&self->bus_);
  if (result >= 0) {
    result = sd_bus_match_signal(self->bus_, nullptr, kService, kObject, kManager, "JobRemoved",
                                 on_job_removed, &self->results_);
  }
  if (result >= 0) return self;
  const auto cause = result == -ENOMEDIUM ? error("XDG_RUNTIME_DIR is not set") : checked(result);
  if (is_root) return cause.context("cannot reach systemd on the system bus");
  return cause.context("cannot reach systemd on the user bus")
      .hint(
          "start the node from a login session, or run `loginctl enable-linger` and set "
          "XDG_RUNTIME_DIR");
}

Bus::~Bus() { sd_bus_flush_close_unref(bus_); }

Status Bus::start_unit(const std::string& unit, const Properties& properties) {
  RAYENV_ASSIGN(message, request("StartTransientUnit", unit));
  RAYENV_TRY(checked(sd_bus_message_append(message.get(), "s", "fail")));
  RAYENV_TRY(checked(sd_bus_message_open_container(message.get(), 'a', "(sv)")));
  for (const auto& [name, value] : properties) {
    RAYENV_TRY(checked(append_property(message.get(), name.c_str(), value)));
  }
  RAYENV_TRY(checked(sd_bus_message_close_container(message.get())));
  RAYENV_TRY(checked(sd_bus_message_append(message.get(), "a(sa(sv))", 0)));
  return run_job(message).context("cannot start " + unit);
}

Status Bus::stop_unit(const std::string& unit) {
  RAYENV_ASSIGN(message, request("StopUnit", unit));
  RAYENV_TRY(checked(sd_bus_message_append(message.get(), "s", "replace")));
  return run_job(message).context("cannot stop " + unit);
}

Status Bus::kill_unit(const std::string& unit) {
  RAYENV_ASSIGN(message, request("KillUnit", unit));
  RAYENV_TRY(checked(sd_bus_message_append(message.get(), "si", "all", SIGKILL)));
  return send(message).status().context("cannot kill " + unit);
}

Result<std::string> Bus::cgroup_of_slice(const std::string& unit) {
  RAYENV_ASSIGN(message, request("GetUnit", unit));
  RAYENV_ASSIGN(reply, send(message));
  const char* object = nullptr;
  RAYENV_TRY(checked(sd_bus_message_read(reply.get(), "o", &object)));
  BusError problem;
  char* text = nullptr;
  RAYENV_TRY(problem.status(sd_bus_get_property_string(bus_, kService, object,
                                                       "org.freedesktop.systemd1.Slice",
                                                       "ControlGroup", problem.get(), &text)));
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  return std::string(text);
}

Result<Bus::Message> Bus::request(const char* method, const std::string& unit) const {
  sd_bus_message* raw = nullptr;
  RAYENV_TRY(
      checked(sd_bus_message_new_method_call(bus_, &raw, kService, kObject, kManager, method)));
  Message message(raw, sd_bus_message_unref);
  RAYENV_TRY(checked(sd_bus_message_append(raw, "s", unit.c_str())));
  return message;
}

Result<Bus::Message> Bus::send(const Message& message) const {
  BusError problem;
  sd_bus_message* reply = nullptr;
  RAYENV_TRY(problem.status(sd_bus_call(bus_, message.get(), 0, problem.get(), &reply)));
  return Message(reply, sd_bus_message_unref);
}

Status Bus::run_job(const Message& message) {
  RAYENV_ASSIGN(reply, send(message));
  const char* job = nullptr;
  RAYENV_TRY(checked(sd_bus_message_read(reply.get(), "o", &job)));
  while (!results_.contains(job)) {
    const int handled = sd_bus_process(bus_, nullptr);
    RAYENV_TRY(checked(handled));
    if (handled == 0 && sd_bus_wait(bus_, kCheckMicroseconds) <= 0) RAYENV_TRY(check_());
  }
  return results_[job] == "done" ? Status()
                                 : error("systemd's job ended as '" + results_[job] + "'");
}

}  // namespace rayenv::cgroup
