"""Code that runs inside workers and templates. It needs only the standard library and Ray."""
