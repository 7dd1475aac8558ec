"""Makes a Ray node that is starting use rayenv. rayenv._switch calls this package."""
