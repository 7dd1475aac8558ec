rayenv_add_bundled_plugin(container container.cc images.cc leftovers.cc podman.cc run_options.cc)
rayenv_embed_python(container enter.py probe.py)
