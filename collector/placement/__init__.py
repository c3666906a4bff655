"""Where a pod can run and why not elsewhere: the scheduler's filters, run on every node to the end."""
