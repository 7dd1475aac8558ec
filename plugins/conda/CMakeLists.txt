rayenv_add_bundled_plugin(conda conda.cc tool.cc)
rayenv_embed_python(conda ray_for_env.py)
