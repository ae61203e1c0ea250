"""All that touches the host: experiment files, run folders, figures and devices."""
