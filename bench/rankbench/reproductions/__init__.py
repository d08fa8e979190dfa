"""The experiments of three papers. Each paper's module has `TITLE`, `SCALES` and `build_report`."""
