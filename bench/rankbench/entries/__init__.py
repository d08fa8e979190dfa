"""An entry's files, metadata, declarations and inputs."""
