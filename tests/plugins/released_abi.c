/* A plain C plugin, built on the header of release 0.1.0. This file and that header must not
 * change: they stand for every plugin that was compiled for that release. */
#include <rayenv/plugin.h>
#include <stdio.h>
#include <string.h>

typedef struct text {
  char data[4096];
} text;

static rayenv_str str(const char* chars) { return (rayenv_str){chars, strlen(chars)}; }

static void keep(void* context, rayenv_str part) {
  snprintf(((text*)context)->data, sizeof(text), "%.*s", (int)part.size, part.data);
}

static rayenv_code set_env(const rayenv_call* call, const char* name, rayenv_str value) {
  const rayenv_edit edit = {sizeof(edit), RAYENV_EDIT_SET_ENV, 0, str(name), value, NULL, 0};
  return call->host->edit(call, &edit);
}

static rayenv_code init(void** instance, const rayenv_call* call) {
  static text options;
  keep(&options, call->options);
  *instance = &options;
  return RAYENV_OK;
}

static rayenv_code create(void* instance, const rayenv_call* call) {
  const rayenv_ext_run* run = call->host->extension(call, str(RAYENV_EXT_RUN));
  const rayenv_ext_store* store = call->host->extension(call, str(RAYENV_EXT_STORE));
  text out = {{0}};
  const rayenv_sink sink = {&out, keep};
  const rayenv_str args[] = {str("printf"), str("ran")};
  const rayenv_command command = {sizeof(command), args, 2, NULL, 0, {NULL, 0}, 0};
  uint32_t ready = 0;
  if (run->run(call, &command, &sink) || set_env(call, "RAN", str(out.data)) ||
      store->open(call, str("key"), &sink, &ready) ||
      (!ready && store->publish(call, str("key"))) || set_env(call, "STORED", str(out.data))) {
    return RAYENV_FAILED;
  }
  const rayenv_entry entry = {sizeof(entry), str("key"), str("label"), 0};
  if (store->open_entry(call, &entry, &sink, &ready) || !ready ||
      set_env(call, "REOPENED", str(out.data)) || store->shelf(call, &sink) ||
      set_env(call, "SHELF", str(out.data))) {
    return RAYENV_FAILED;
  }
  return set_env(call, "OPTIONS", str(((text*)instance)->data));
}

static rayenv_code create_for_worker(void* instance, const rayenv_call* call) {
  (void)instance;
  return set_env(call, "WORKER", call->worker_id);
}

static rayenv_code delete_for_worker(void* instance, const rayenv_call* call) {
  (void)instance;
  call->host->log(call, RAYENV_LOG_INFO, str("deleted"));
  return RAYENV_OK;
}

const rayenv_plugin* rayenv_plugin_entry(void) {
  /* A host that read past the table's end would take these for hooks. */
  static const struct {
    rayenv_plugin table;
    uint64_t beyond[4];
  } kPadded = {{.struct_size = sizeof(rayenv_plugin),
                .abi_major = RAYENV_ABI_MAJOR,
                .abi_minor = RAYENV_ABI_MINOR,
                .name = "released_abi",
                .version = "1",
                .options = "colour",
                .priority = 10,
                .init = init,
                .create = create,
                .create_for_worker = create_for_worker,
                .delete_for_worker = delete_for_worker},
               {1, 1, 1, 1}};
  return &kPadded.table;
}
