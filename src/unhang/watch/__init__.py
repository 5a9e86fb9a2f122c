"""The outside watcher: notices from the journal what a process cannot report about itself."""
