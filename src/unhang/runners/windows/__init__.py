"""What starting and stopping a process takes on Windows. Importing this is harmless elsewhere."""
