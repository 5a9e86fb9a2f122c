"""The same hangs on unhang and on six other ways to time a call out. docs/figures.md gives the method."""
