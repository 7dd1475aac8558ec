// A connection to systemd's manager over D-Bus.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <rayenv/result.hpp>
#include <variant>

struct sd_bus;
struct sd_bus_message;

namespace rayenv::cgroup {

// A uint32_t is sent as a list of one, which is what PIDs takes.
using Properties = std::map<std::string, std::variant<uint64_t, std::string, uint32_t>>;

// For one thread and one operation: a connection is dead for good once the bus restarts. An error
// has the code RAYENV_NOT_FOUND if systemd does not know the unit, or one of the properties.
class Bus {
 public:
  // `check` is called while a job is awaited, and its failure ends the wait.
  static Result<std::unique_ptr<Bus>> connect(std::function<Status()> check);
  explicit Bus(std::function<Status()> check) : check_(std::move(check)) {}
  Bus(const Bus&) = delete;
  Bus& operator=(const Bus&) = delete;
  ~Bus();

  // These two return when systemd's job is done; its reply means only that the job is queued.
  Status start_unit(const std::string& unit, const Properties& properties);
  Status stop_unit(const std::string& unit);
  Status kill_unit(const std::string& unit);
  Result<std::string> cgroup_of_slice(const std::string& unit);

 private:
  using Message = std::unique_ptr<sd_bus_message, sd_bus_message* (*)(sd_bus_message*)>;

  Result<Message> request(const char* method, const std::string& unit) const;
  Result<Message> send(const Message& message) const;
  Status run_job(const Message& message);

  const std::function<Status()> check_;
  sd_bus* bus_ = nullptr;
  std::map<std::string, std::string> results_;  // Of the jobs that have ended, by object path.
};

}  // namespace rayenv::cgroup
