// systemd's manager, over D-Bus.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <rayenv/result.hpp>
#include <variant>
#include <vector>

struct sd_bus;
struct sd_bus_message;

namespace rayenv::cgroup {

template <class Value>
using Pairs = std::vector<std::pair<std::string, Value>>;
// As D-Bus types: t, s, b, au, ay, as, a(st) and a(ss).
using Property =
    std::variant<uint64_t, std::string, bool, std::vector<uint32_t>, std::vector<uint8_t>,
                 std::vector<std::string>, Pairs<uint64_t>, Pairs<std::string>>;
using Properties = std::map<std::string, Property>;

// For one thread. It connects at the first call, and a call that a restart of the bus cuts off is
// made again. An error has the code RAYENV_NOT_FOUND if systemd does not know the unit, or one of
// the properties.
class Bus {
 public:
  // Which systemd to call. A call waits for a bus that restarts only at the usual address, which is
  // the system bus for root and the user bus for others.
  struct Address {
    enum Kind { kUsual, kSystemBus, kPrivateSocket };

    static Address usual() { return {kUsual, ""}; }
    static Address of_system() { return {kSystemBus, ""}; }
    static Address of_socket(std::string path) { return {kPrivateSocket, std::move(path)}; }

    Kind kind;
    std::string socket;
  };

  // `pause` is called during waits, and its failure ends them.
  explicit Bus(std::function<Status()> pause, Address address = Address::usual())
      : pause_(std::move(pause)), address_(std::move(address)) {}
  Bus(const Bus&) = delete;
  Bus& operator=(const Bus&) = delete;
  ~Bus();

  // These two return when systemd's job is done; its reply means only that the job is queued. A
  // start that had to be made again may return sooner.
  Status start_unit(const std::string& unit, const Properties& properties);
  Status stop_unit(const std::string& unit);
  Status set_properties(const std::string& unit, const Properties& properties);
  Status kill_unit(const std::string& unit);
  Status reset_failed_unit(const std::string& unit);
  // `type` is the last word of the property's interface, such as "Unit" or "Scope".
  Result<std::string> unit_text(const std::string& unit, const std::string& type, const char* name);
  // Whether a property that is a list has any item.
  Result<bool> unit_has_items(const std::string& unit, const std::string& type, const char* name);
  Result<uint64_t> manager_number(const char* name);

 private:
  using Message = std::unique_ptr<sd_bus_message, sd_bus_message* (*)(sd_bus_message*)>;
  // Writes a request or reads a reply. Like sd-bus, it returns a negative errno.
  using Codec = std::function<int(sd_bus_message*)>;
  struct Method {
    const char* name;
    Codec write;
    Codec read = {};
    bool is_job = false;
    std::string properties_of = {};  // An object, for a call of its Properties and not the manager.
  };

  Status get(const std::string& unit, const std::string& type, const char* name, const Codec& read);
  Status call(const Method& method);
  Status call_once(const Method& method);
  Status connect();
  Status wait_until(const std::function<bool()>& done);

  const std::function<Status()> pause_;
  const Address address_;
  sd_bus* bus_ = nullptr;
  std::map<std::string, std::string> results_;  // Of the jobs that have ended, by object path.
};

}  // namespace rayenv::cgroup
