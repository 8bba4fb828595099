"""What input past a limit costs, and how time and memory grow with a job."""
