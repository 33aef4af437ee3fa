"""Programs for lab containers to run, found there under /lab/workloads."""
