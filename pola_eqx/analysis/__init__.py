"""The tools: from snapshots and metrics to tables and figures. Nothing here touches a file."""
