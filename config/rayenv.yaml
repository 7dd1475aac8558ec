# rayenv's configuration, with every default. Copy it, and start the node with RAYENV_CONFIG=FILE.
# A flag wins over a variable, and a variable over this file. Relative paths start at this file.
# In cache_dir and load, ~, $NAME and ${NAME} are expanded. Plugins get their options as written.

# debug, info, warning or error. Jobs' setup logs keep their info lines at any level.
log_level: info

# What a runtime_env field that no plugin knows gets: a `notice` to the driver, or an `error`.
unknown_fields: notice

# The longest that one plugin's per-worker hook may take. The raylet gives a worker 60 s in all.
worker_hook_timeout_seconds: 30

# Above this size, the least recently used installs and downloads that nobody uses are removed.
# Ray's RAY_RUNTIME_ENV_<FIELD>_CACHE_SIZE_GB gives one field a size of its own, apart from this.
store_size: 10Gi

# Where rayenv keeps its store, and all else that outlasts a cluster. RAYENV_CACHE_DIR sets it too.
# cache_dir: /var/cache/rayenv

# The page and /metrics: `on` for a free port on loopback, `off`, a port, or HOST:PORT.
# RAYENV_DASHBOARD sets it too.
dashboard: on

# Python workers are forked from templates, which have already imported Ray.
warm_start:
  # RAYENV_WARM_START sets it too.
  enabled: true
  # Above either bound, templates end: first those of ended jobs, and then the least recently used.
  max_templates: 8
  # The memory of all templates and their spare forks. The default is a quarter of the node's or
  # pod's memory.
  # max_memory: 8Gi
  # A template ends when it has forked no worker for this long. A running job's preloads stay.
  idle_seconds: 300
  # The preloads of every env that names none: a list of installed modules, or auto.
  preload: []

plugins:
  # One section for each plugin that needs one, under its name.
  cgroup:
    # on, off, the path of a .so, or a Python class. RAY_RUNTIME_ENV_PLUGIN_<NAME> sets it too.
    load: on
    # Whether it runs inside the agent, where its crash restarts every plugin. Others than the
    # bundled plugins run in a process of their own unless this is true.
    in_process: true
    # 0 to 100. Lower runs first.
    priority: 80
    options:
      # systemd, cgroupfs, or auto: systemd where it runs and cgroupfs elsewhere.
      # RAY_CGROUP_MANAGER sets it too.
      manager: auto
      # Where cgroups are mounted. RAY_CGROUP_MOUNT_PATH sets it too.
      # mount_path: /sys/fs/cgroup
      # true for cgroup v2, false for v1, or auto. RAY_CGROUP_UNIFIED_HIERARCHY sets it too.
      unified_hierarchy: auto
      # Whether whole CPUs get cores of their own. RAY_CGROUP_USE_CPUSET sets it too.
      use_cpuset: false
      # With cgroupfs on v2: whether processes that share the node's cgroup, but are not the node's,
      # may be moved into a leaf of it.
      move_other_processes: false
      # What every worker gets unless its job says otherwise, as the two fields of a runtime_env.
      default:
        cgroup: {}
        resource_control: {enable: false}
      # What no worker may exceed, with the keys of the field `cgroup`.
      ceiling: {}
  container:
    options:
      # The command, with any global flags.
      podman: [podman]
