"""Makes a starting Ray node use rayenv. rayenv._switch calls this package."""
