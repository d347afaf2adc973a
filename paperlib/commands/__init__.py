"""What users drive: the command line, papermill and the live panel."""
