/* The rayenv plugin ABI. This header compiles alone as C11; C++ authors use <rayenv/sdk.hpp>
 * instead. The "host" is the agent process that runs plugins, and an "env" is a runtime_env.
 *
 * Trust: a plugin runs as the node's user and can do whatever that user can. Unless the plugin is
 * bundled or the operator trusts it, the plugin runs in its own process. That process is killed if
 * a hook ignores cancellation. Whenever the process dies, it is restarted and init runs again.
 *
 * Rules for the whole ABI:
 * - A plugin exports one symbol, rayenv_plugin_entry. No exception may leave a hook.
 * - Structs that start with struct_size only grow. Zero in a newer field means the older behaviour,
 *   and a reader checks struct_size before it reads a newer field.
 * - Neither side frees the other side's memory. Whatever the host passes is borrowed until the hook
 *   returns; whatever a plugin passes is copied before the host's function returns.
 * - The host's functions take the call that is running. They may be used from any thread, one at a
 *   time for each call, until that hook returns.
 * - A plugin does not fork, exit, chdir, setenv or handle signals, and does no work in static
 *   constructors. A plugin starts commands through RAYENV_EXT_RUN. */
#ifndef RAYENV_PLUGIN_H_
#define RAYENV_PLUGIN_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host loads any plugin of its own major version, whatever the minor. The first release had
 * ABI 1.2, and a comment that starts with "Since" marks what was added later. */
#define RAYENV_ABI_MAJOR 1
#define RAYENV_ABI_MINOR 3

/* The return code of hooks and host functions. The host reads an unknown code as RAYENV_FAILED. */
typedef int32_t rayenv_code;
#define RAYENV_OK 0
#define RAYENV_FAILED 1
#define RAYENV_CANCELLED 2 /* The call timed out, or nobody wants its result any more. */
#define RAYENV_NOT_FOUND 3

/* Bytes, with no terminator. data may be NULL when size is 0. This struct never grows. */
typedef struct rayenv_str {
  const char* data;
  uint64_t size;
} rayenv_str;

/* Receives a result from the host. write must copy any text it keeps. This struct never grows. */
typedef struct rayenv_sink {
  void* context;
  void (*write)(void* context, rayenv_str text);
} rayenv_sink;

typedef struct rayenv_host rayenv_host;

/* One call of one hook. A member that does not apply to the hook is empty or 0. */
typedef struct rayenv_call {
  uint64_t struct_size;
  const rayenv_host* host;
  void* host_data;        /* Private to the host. */
  rayenv_str options;     /* JSON object: the operator's options for this plugin. */
  rayenv_str spec;        /* JSON object: this plugin's fields that the env has. */
  rayenv_str runtime_env; /* JSON object: the whole env. Empty when a delete is replayed. */
  rayenv_str env_id;      /* Identifies one setup of an env. Empty for a worker with no env. */
  rayenv_str job_id;      /* Empty while a prestarted worker has no job. */
  rayenv_str worker_id;   /* Letters, digits, '_' and '-' only, so safe in a file name. */
  rayenv_str worker_type; /* "worker", "spill" or "restore". */
  rayenv_str language;    /* "python", "java" or "cpp". */
  int64_t pid;            /* The worker's process, from attach_worker on. */
  rayenv_str grant;       /* JSON object of resource to amount, in update_for_worker. */
  rayenv_str entry_key;   /* The store entry's key and folder, in evict. */
  rayenv_str entry_path;
  /* The next three members are set in update_for_worker. See RAYENV_FOLLOW_*. */
  uint64_t idle;              /* 1 if a task has ended and the next has not begun. */
  uint64_t put_pending_bytes; /* Bytes that the worker may be writing to the object store now. */
  uint64_t put_total_bytes;   /* An upper bound on the bytes that the worker wrote there before. */
} rayenv_call;

/* Events that call update_for_worker, besides a new grant. The worker waits for each call. */
#define RAYENV_FOLLOW_TASKS 1u /* The start and the end of each task, except an actor's. */
#define RAYENV_FOLLOW_PUTS 2u  /* Before and after each object store write of 1 MiB or more. */

/* Kinds of edit, each with the members of rayenv_edit that it uses. The first five kinds set a
 * single value, which one plugin owns. The other kinds add to a list. */
#define RAYENV_EDIT_SET_ENV 1      /* name, value */
#define RAYENV_EDIT_UNSET_ENV 2    /* name */
#define RAYENV_EDIT_CWD 3          /* value: an absolute path */
#define RAYENV_EDIT_INTERPRETER 4  /* args: what runs in place of the node's Python */
#define RAYENV_EDIT_ENTRYPOINT 5   /* value: what runs in place of Ray's default_worker.py */
#define RAYENV_EDIT_PREPEND_PATH 6 /* name, value: goes in front of a ':' list */
#define RAYENV_EDIT_MOUNT 7        /* value: a path that the worker must see, in a container too */
#define RAYENV_EDIT_WRAP 8         /* args: goes in front of the command built so far */
#define RAYENV_EDIT_CLASS_PATH 9   /* value: a folder of classes and jars, for Java */

/* Flags of an edit. */
#define RAYENV_EDIT_OVERRIDE 1u   /* Wins over another plugin's value instead of conflicting. */
#define RAYENV_EDIT_EXPAND 2u     /* SET_ENV: $X and ${X} expand as in Ray's env_vars. */
#define RAYENV_EDIT_SETUP_ONLY 4u /* SET_ENV: for setup commands; workers do not get it. */
#define RAYENV_EDIT_KEEP_NODE 8u  /* PREPEND_PATH: the node's value always stays, last. */
#define RAYENV_EDIT_READ_ONLY 16u /* MOUNT: the mount is read-only. */
#define RAYENV_EDIT_FALLBACK 32u  /* Gives way to another plugin's value. */
#define RAYENV_EDIT_REPLACE 64u   /* Replaces any value that was set so far. */
#define RAYENV_EDIT_INNER 128u    /* WRAP: goes inside the wrappers so far. */
#define RAYENV_EDIT_FORKABLE 256u /* WRAP: the wrapper may run once for many forked workers. */

/* One change to the way a worker is launched. */
typedef struct rayenv_edit {
  uint64_t struct_size;
  uint32_t kind;
  uint32_t flags;
  rayenv_str name;
  rayenv_str value;
  const rayenv_str* args;
  uint64_t arg_count;
} rayenv_edit;

#define RAYENV_LOG_DEBUG 0
#define RAYENV_LOG_INFO 1
#define RAYENV_LOG_WARNING 2
#define RAYENV_LOG_ERROR 3

/* The functions that every host offers. A function that fails has already recorded the cause, so a
 * hook may just return the function's code. Only wait blocks. */
struct rayenv_host {
  uint64_t struct_size;
  /* Records why the hook is about to fail. The host adds the plugin's name. */
  void (*set_error)(const rayenv_call* call, rayenv_str message);
  /* Gives the message recorded last, by set_error or by a host function. */
  void (*get_error)(const rayenv_call* call, const rayenv_sink* out);
  /* Writes to the job's setup log, or to the agent's log when there is no job. */
  void (*log)(const rayenv_call* call, uint32_t level, rayenv_str message);
  /* Prints a message in the output of the job's driver. */
  void (*notify)(const rayenv_call* call, rayenv_str message);
  /* Sleeps, and returns RAYENV_CANCELLED as soon as the call is cancelled. With 0 milliseconds,
   * only checks for cancellation. */
  rayenv_code (*wait)(const rayenv_call* call, uint32_t milliseconds);
  /* Applies an edit. Allowed in create, create_for_worker, wrap_worker and enclose. Fails on a
   * conflict with another plugin's edit. */
  rayenv_code (*edit)(const rayenv_call* call, const rayenv_edit* edit);
  /* Gives the edits so far as a JSON object: "env" (name to value, null if unset), "cwd",
   * "interpreter", "entrypoint", "mounts", "wrapper", "class_path" and "variables". "variables"
   * lists the edits that produced "env", in order and unexpanded, each with "kind" (set, unset or
   * prepend), "name" and "value". */
  void (*get_launch)(const rayenv_call* call, const rayenv_sink* out);
  /* Facts are named strings that plugins publish for each other, on the env or on the worker. Facts
   * are saved for a replayed delete and show in `rayenv status`, unless the name starts with '.',
   * so they must hold no secrets. Only the plugin that set a fact may change it. An unknown name
   * gives RAYENV_NOT_FOUND. */
  rayenv_code (*set_fact)(const rayenv_call* call, rayenv_str name, rayenv_str value);
  rayenv_code (*get_fact)(const rayenv_call* call, rayenv_str name, const rayenv_sink* out);
  /* In init: asks that the worker hooks run for every worker, even if the worker's env has none of
   * this plugin's fields. */
  rayenv_code (*serve_every_worker)(const rayenv_call* call);
  /* Returns the function table of a named extension, or NULL if this host lacks the extension. The
   * table stays valid forever. */
  const void* (*extension)(const rayenv_call* call, rayenv_str name);
  /* In create_for_worker: asks for more calls of update_for_worker, with RAYENV_FOLLOW_*
   * flags. */
  rayenv_code (*follow)(const rayenv_call* call, uint32_t flags);
  /* In update_for_worker: asks that the worker exit once no task runs, so that the next task gets a
   * new worker. Requires RAYENV_FOLLOW_TASKS. */
  rayenv_code (*retire)(const rayenv_call* call);
};

/* Facts that the host publishes. */
#define RAYENV_FACT_NODE_ID "node.id"
#define RAYENV_FACT_NODE_PYTHON "node.python"
#define RAYENV_FACT_NODE_PYTHON_VERSION "node.python_version"
#define RAYENV_FACT_NODE_RAY_VERSION "node.ray_version"
#define RAYENV_FACT_NODE_SESSION_DIR "node.session_dir"
#define RAYENV_FACT_NODE_RAYLET_PID "node.raylet_pid"
/* Exists only under `rayenv prepare`, which fills the store and starts no worker. */
#define RAYENV_FACT_NODE_PREPARING "node.preparing"
/* Since 1.3. The runtime_env that the call's job was started with, as JSON, or empty. It may hold
 * secrets. The host asks GCS each time, so reading this fact may block for a few seconds or fail.
 */
#define RAYENV_FACT_NODE_JOB_RUNTIME_ENV "node.job_runtime_env"
/* Since 1.3. The cluster's number in this store: the lowest that no other running cluster had, so
 * "0" for a cluster that runs alone. Put the number in the key of an entry that workers may write
 * to. */
#define RAYENV_FACT_NODE_CLUSTER_NUMBER "node.cluster_number"
/* Facts that any plugin may publish under an agreed name. */
#define RAYENV_FACT_WORKING_DIR "working_dir" /* The job's unpacked folder. */
/* The worker's own cgroup, as in /proc/PID/cgroup. A wrapper may make cgroups below it. */
#define RAYENV_FACT_CGROUP "cgroup"
/* Identifies the files that replace the node's files, such as an image's digest. Put this fact in
 * the store key of anything that a command with RAYENV_RUN_IN_ENV builds. */
#define RAYENV_FACT_PLATFORM "platform"
/* Set in inspect_worker, for the dashboard: a JSON object with any of "cpu_seconds" and
 * "memory_bytes" (totals for all of the worker's processes), "cpu_limit" and "memory_limit_bytes".
 * As with any fact, only the first plugin that sets this fact can change it. */
#define RAYENV_FACT_USAGE ".usage"
/* Says why one of the worker's processes was killed for lack of memory. The host counts
 * the kill, shows the text and removes the fact. */
#define RAYENV_FACT_OOM_KILL ".oom_kill"
/* Since 1.3. Set in create: a whole runtime_env, as JSON. The host removes the fact, and the
 * plugins whose create has not run yet are given this runtime_env in place of the job's. */
#define RAYENV_FACT_NEW_RUNTIME_ENV ".new_runtime_env"
/* Since 1.3. Set by a plugin that changes the interpreter to a command that suits only workers. The
 * value is the "interpreter" of get_launch from before that edit, as JSON. Installers use that
 * earlier interpreter. */
#define RAYENV_FACT_INSTALL_PYTHON ".install_python"
/* Since 1.3. Set by a plugin whose interpreter adds a job's own folders to sys.path, from the
 * virtualenv that VIRTUAL_ENV names. The value is that virtualenv's site-packages and then the
 * folders that its .pth files append, with ':' between them. Workers may then share a template
 * although their VIRTUAL_ENV differs, in PATH too. */
#define RAYENV_FACT_PYTHON_LAYER ".python_layer"

/* ---- Commands ---- */
#define RAYENV_EXT_RUN "rayenv.run/1"
#define RAYENV_RUN_JOB_ENV 1u /* Add the variables that plugins have set so far. */
/* Run the command where the env's workers will run, which may be in a container. The command then
 * sees the mounts so far and the store entries that this call is building, but not the node's
 * variables. */
#define RAYENV_RUN_IN_ENV 2u
/* Return at once, and run the command later at idle priority, holding the store entries opened so
 * far. The command may be cut short or never run, and may write only to __pycache__ folders and the
 * shelf. */
#define RAYENV_RUN_LATER 4u

typedef struct rayenv_command {
  uint64_t struct_size;
  const rayenv_str* args;
  uint64_t arg_count;
  const rayenv_str* env; /* NAME=VALUE sets and NAME unsets, on top of the node's variables. */
  uint64_t env_count;
  rayenv_str cwd;
  uint64_t flags;
} rayenv_command;

typedef struct rayenv_ext_run {
  uint64_t struct_size;
  /* Blocks until the command ends; cancellation kills its process group. The command's output goes
   * to the log, except that stdout goes to out if out is not NULL. A non-zero exit status is a
   * failure, with the last lines of output in the message. */
  rayenv_code (*run)(const rayenv_call* call, const rayenv_command* command,
                     const rayenv_sink* out);
  /* Gives the variables that a command with RAYENV_RUN_JOB_ENV gets, as a JSON object. */
  void (*get_job_env)(const rayenv_call* call, const rayenv_sink* out);
} rayenv_ext_run;

/* ---- The store: folders built once and shared by key. For create and create_for_worker. ---- */
#define RAYENV_EXT_STORE "rayenv.store/1"

/* Flags of an entry. An entry outlasts the cluster, unless it has one of the first two flags. */
#define RAYENV_ENTRY_THIS_CLUSTER 1u /* Each cluster builds its own entry. */
#define RAYENV_ENTRY_THIS_USE 2u     /* The entry is rebuilt unless the job is using it. */
/* Since 1.3. Builds nothing: an entry that is not in the store gives RAYENV_NOT_FOUND. */
#define RAYENV_ENTRY_EXISTING 4u
/* Since 1.3. The node may be unable to rebuild the entry, so other entries are evicted first. */
#define RAYENV_ENTRY_PREPARED 8u
/* Since 1.3. An entry that has been written to counts as missing, even if this node has used it. */
#define RAYENV_ENTRY_UNCHANGED 16u

typedef struct rayenv_entry {
  uint64_t struct_size;
  rayenv_str key;
  rayenv_str label; /* What `rayenv cache` shows for the entry. */
  uint64_t flags;
} rayenv_entry;

typedef struct rayenv_ext_store {
  uint64_t struct_size;
  /* Gives the folder for key, which is kept while the env or worker lives. Keys are private to a
   * plugin and must cover every input. Blocks while another call builds that key. If *ready is 0,
   * the folder is empty: fill it and publish it, or it is removed when the hook returns. An entry
   * that is written to after publishing is rebuilt, in another folder, for the next cluster. */
  rayenv_code (*open)(const rayenv_call* call, rayenv_str key, const rayenv_sink* path,
                      uint32_t* ready);
  rayenv_code (*publish)(const rayenv_call* call, rayenv_str key);
  /* Like open, but also takes a label and flags. */
  rayenv_code (*open_entry)(const rayenv_call* call, const rayenv_entry* entry,
                            const rayenv_sink* path, uint32_t* ready);
  /* Gives the shelf: the plugin's cache folder for files that its builds share, such as downloads.
   * Other calls and agents use the shelf concurrently, and the host checks nothing in it. While no
   * hook holds the shelf, the host removes items whose names start with '.', and removes other
   * items, oldest mtime first, when it needs room. */
  rayenv_code (*shelf)(const rayenv_call* call, const rayenv_sink* path);
} rayenv_ext_store;

/* ---- Downloads. For create and create_for_worker. ---- */
#define RAYENV_EXT_FETCH "rayenv.fetch/1"
#define RAYENV_FETCH_STRIP_TOP 1u /* A lone top-level folder becomes the root. */
#define RAYENV_FETCH_KEEP_FILE 2u /* Unpacks nothing, and gives the file's path. */
/* Since 1.3. Puts the result in Ray's session folder instead of the store, as Ray does with a
 * working_dir. Workers may write there, and the cluster's later jobs see those writes. */
#define RAYENV_FETCH_PROJECT 4u

typedef struct rayenv_ext_fetch {
  uint64_t struct_size;
  /* Downloads an archive, unpacks it into the store and gives its folder. This function blocks. It
   * accepts the same URI schemes as Ray: gcs, file, http, https, s3, gs, azure and abfss. */
  rayenv_code (*unpack)(const rayenv_call* call, rayenv_str uri, uint32_t flags,
                        const rayenv_sink* path);
} rayenv_ext_fetch;

/* ---- The plugin ---- */
typedef rayenv_code (*rayenv_hook)(void* instance, const rayenv_call* call);

/* Every hook is optional and may block. A [concurrent] hook may run concurrently for different envs
 * and workers, but never for the same env or worker. Plugins run by ascending priority, then name;
 * delete hooks run in reverse order. */
typedef struct rayenv_plugin {
  uint64_t struct_size;
  uint32_t abi_major; /* These three members stay in place in every major version. */
  uint32_t abi_minor;
  const char* name;    /* Required. Letters, digits and '_'. Strings are static and end in NUL. */
  const char* version; /* The plugin's own version. */
  const char* fields;  /* The runtime_env fields it serves, comma-separated. NULL: its name. */
  const char* options; /* Comma-separated names of options that options_schema lacks, or NULL. */
  int64_t priority;    /* 0 to 100. Use 10 unless order matters. */

  /* [once] Reads the options. A failure stops the node from starting. init also runs in a trial
   * process just before the node starts, so it must leave nothing that shutdown does not remove. */
  rayenv_code (*init)(void** instance, const rayenv_call* call);
  /* [once] Runs after the last call, if init succeeded. Does not run after a crash. */
  void (*shutdown)(void* instance);

  /* [concurrent] Refuses a bad spec. Every plugin's validate runs before any create. */
  rayenv_hook validate;
  /* [concurrent] Builds what the env's workers share, and edits their launch. */
  rayenv_hook create;
  /* [concurrent] Runs after every create, even a failed create, once nothing refers to the env. */
  rayenv_hook delete_env;
  /* [concurrent] One of this plugin's store entries is about to be removed to make room. */
  rayenv_hook evict;

  /* [concurrent] Prepares and edits one worker's launch. The worker's process may not exist yet. */
  rayenv_hook create_for_worker;
  /* [concurrent] Runs after every create_for_worker. Sees the final launch and may only wrap it. */
  rayenv_hook wrap_worker;
  /* [concurrent] The worker's process exists, and waits until every plugin has attached. */
  rayenv_hook attach_worker;
  /* [concurrent] The worker's grant (the resources of its lease) changed. User code waits until
   * this hook returns. */
  rayenv_hook update_for_worker;
  /* [concurrent] The worker died or failed to start. The call may be repeated, even by a later
   * agent, so the hook must work from worker_id and the facts, and must succeed if what it removes
   * is already gone. */
  rayenv_hook delete_for_worker;

  /* [concurrent] Runs about every 2 s while the worker lives, and before a status report. The facts
   * that this hook sets are shown but might not be saved. A failure is only logged, and a slow call
   * is only cancelled. If the call ignores cancellation, other hooks do not wait for it past its
   * time limit. */
  rayenv_hook inspect_worker;
  /* [concurrent] Puts a process inside something, such as a container. Runs for each worker after
   * every wrap_worker and, with no worker_id, for later plugins' RAYENV_RUN_IN_ENV commands. The
   * hook may only wrap and set variables, and those variables apply to the wrapper itself. The
   * wrapper goes outermost, starts with the node's variables and folder, and must itself apply the
   * rest of get_launch. An env can have only one such wrapper. */
  rayenv_hook enclose;

  /* JSON text, or NULL: an object with a JSON Schema (draft 7, without $ref) for each field. The
   * host checks a spec against these schemas before validate. */
  const char* field_schemas;
  /* JSON text, or NULL: one JSON Schema of the same kind, whose "properties" name the options. The
   * host checks the options against this schema before init. */
  const char* options_schema;

  /* [once] Runs under `rayenv doctor`, after init and with no node, to check what the plugin needs
   * from the machine. Each logged message is one finding; use RAYENV_LOG_INFO for what works. A
   * warning or an error ends in a line "hint: THE FIX". */
  rayenv_hook diagnose;
} rayenv_plugin;

/* The one exported symbol. It returns a static table and does nothing else. */
__attribute__((visibility("default"))) const rayenv_plugin* rayenv_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif /* RAYENV_PLUGIN_H_ */
