rayenv_add_bundled_plugin(py_executable py_executable.cc layer.cc uv_command.cc uv_project.cc uv_run.cc)
rayenv_embed_python(py_executable complete_layer.py show_run.py)
