rayenv_add_bundled_plugin(conda conda.cc key.cc tool.cc)
rayenv_embed_python(conda ray_for_env.py)
