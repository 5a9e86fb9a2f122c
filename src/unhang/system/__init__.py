"""What every layer needs from the operating system: time, threads, and who owns a call."""
