TEXT = "Hello from the working_dir"
