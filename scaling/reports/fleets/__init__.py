"""A fleet as people see it: its clusters, its jobs and why each went where it did, and what it costs."""
