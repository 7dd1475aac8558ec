// A D-Bus client for systemd's manager.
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
// The alternatives have the D-Bus types t, s, b, au, ay, as, a(st) and a(ss).
using Property =
    std::variant<uint64_t, std::string, bool, std::vector<uint32_t>, std::vector<uint8_t>,
                 std::vector<std::string>, Pairs<uint64_t>, Pairs<std::string>>;
using Properties = std::map<std::string, Property>;

// Not thread-safe. Connects at the first call, and retries a call that a restart of the bus
// interrupts. An error has the code RAYENV_NOT_FOUND if systemd does not know the unit or a
// property.
class Bus {
 public:
  // Selects the systemd instance to call. The usual address is the system bus for root and the user
  // bus for other users. Only calls to the usual address wait for a restarting bus.
  enum Address { kUsual, kSystemBus, kPrivateSocket };

  // `pause` is called during each wait. If `pause` fails, the wait ends with that error. `socket`
  // is the path for kPrivateSocket.
  explicit Bus(std::function<Status()> pause, Address address = kUsual, std::string socket = "")
      : pause_(std::move(pause)), address_(address), socket_(std::move(socket)) {}
  Bus(const Bus&) = delete;
  Bus& operator=(const Bus&) = delete;
  ~Bus();

  // start_unit and stop_unit wait until systemd's job is done, since systemd's reply means only
  // that the job is queued. A start that was retried may return sooner.
  Status start_unit(const std::string& unit, const Properties& properties);
  Status stop_unit(const std::string& unit);
  Status set_properties(const std::string& unit, const Properties& properties);
  Status kill_unit(const std::string& unit);
  Status reset_failed_unit(const std::string& unit);
  // `type` is the last word of the property's interface, such as "Unit" or "Scope".
  Result<std::string> unit_text(const std::string& unit, const std::string& type, const char* name);
  // Returns whether a list property has any item.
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
    // The object whose property to read. Empty for a call of the manager.
    std::string properties_of = {};
  };

  Status get(const std::string& unit, const std::string& type, const char* name, const Codec& read);
  Status call(const Method& method);
  Status call_once(const Method& method);
  Status connect();
  Status wait_until(const std::function<bool()>& done);

  const std::function<Status()> pause_;
  const Address address_;
  const std::string socket_;
  sd_bus* bus_ = nullptr;
  std::map<std::string, std::string> results_;  // The results of ended jobs, by object path.
};

}  // namespace rayenv::cgroup
