"""Scripts that the agent runs to download and unpack archives."""
