// runtime_env={"hello": {"greeting": "Hi"}} sets the variable HELLO_GREETING in each worker.
#include <rayenv/sdk.hpp>

// rayenv checks each job's field and the operator's options against these.
constexpr const char* kFieldSchemas = R"({
  "hello": {
    "type": "object",
    "properties": {"greeting": {"type": "string", "description": "what the worker is told"}},
    "additionalProperties": false,
    "examples": [{"greeting": "Hi"}]
  }
})";
constexpr const char* kOptionsSchema = R"({
  "properties": {
    "greeting": {"type": "string", "default": "Welcome", "description": "for a job that gives none"}
  }
})";

struct Plugin {
  static constexpr rayenv::Info kInfo{.name = "hello",
                                      .version = "0.1.0",
                                      .field_schemas = kFieldSchemas,
                                      .options_schema = kOptionsSchema};

  // Runs before each worker starts, for several at once.
  rayenv::Status create_for_worker(rayenv::Call& call) const {
    const auto usual = call.options()["greeting"].string().value_or("Welcome");
    const auto greeting = call.spec()["greeting"].string().value_or(usual);
    return call.set_env("HELLO_GREETING", greeting + ", worker " + call.worker_id());
  }

  // Runs after each worker's death, and may be repeated.
  rayenv::Status delete_for_worker(rayenv::Call& call) const {
    call.log("worker " + call.worker_id() + " has gone");
    return {};
  }
};

RAYENV_PLUGIN(Plugin)
