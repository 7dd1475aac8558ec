/* Gives the probe plugin a name, a priority and an ABI version. This file also checks that the
 * ABI's header is valid C11, and pins the struct layouts that compiled plugins rely on. */
#include <rayenv/plugin.h>
#include <stddef.h>

_Static_assert(sizeof(rayenv_str) == 16, "frozen");
_Static_assert(sizeof(rayenv_sink) == 16, "frozen");
_Static_assert(offsetof(rayenv_call, options) == 24, "append only");
_Static_assert(offsetof(rayenv_call, pid) == 152, "append only");
_Static_assert(offsetof(rayenv_call, entry_path) == 192, "append only");
_Static_assert(offsetof(rayenv_call, put_total_bytes) == 224, "append only");
_Static_assert(offsetof(rayenv_edit, arg_count) == 56, "append only");
_Static_assert(offsetof(rayenv_command, flags) == 56, "append only");
_Static_assert(offsetof(rayenv_host, extension) == 88, "append only");
_Static_assert(offsetof(rayenv_host, retire) == 104, "append only");
_Static_assert(offsetof(rayenv_ext_run, get_job_env) == 16, "append only");
_Static_assert(offsetof(rayenv_ext_store, publish) == 16, "append only");
_Static_assert(offsetof(rayenv_ext_fetch, unpack) == 8, "append only");
_Static_assert(offsetof(rayenv_plugin, abi_major) == 8, "frozen");
_Static_assert(offsetof(rayenv_plugin, init) == 56, "append only");
_Static_assert(offsetof(rayenv_plugin, delete_for_worker) == 136, "append only");
_Static_assert(offsetof(rayenv_plugin, inspect_worker) == 144, "append only");
_Static_assert(offsetof(rayenv_plugin, options_schema) == 168, "append only");

void probe_fill(rayenv_plugin* table, const char* name);

const rayenv_plugin* rayenv_plugin_entry(void) {
  static rayenv_plugin table;
  probe_fill(&table, NAME);
  table.priority = PRIORITY;
  table.abi_major = MAJOR;
  return &table;
}
